//! From an application's batch to an entry in the buffer.

use std::time::Instant;

use bytes::Bytes;
use runnel_model::{Incoming, StreamName, ipc, limits, time};

use super::{
    Forwarder,
    buffer::{Arrival, Done},
};
use crate::{
    access::Caller,
    error::{Result, error, holding},
    write::{Destination, Prospect, Session, Write},
};

struct Intake {
    forwarder: Forwarder,
    caller: Caller,
}

impl Destination for Forwarder {
    async fn prospect(&self, _: &Caller, stream: &StreamName) -> Result<Prospect> {
        let known = self.schemas.latest(stream).await?;
        Ok(Prospect {
            refuses_new_columns: known.as_ref().is_some_and(|it| it.refuses_new_columns),
            input: known.as_ref().map(|known| known.input.clone()).unwrap_or_default(),
            schema: known.map(|it| it.schema),
            precision: self.schemas.precision(),
            may_be_outdated: true,
        })
    }

    fn session(&self, caller: Caller) -> impl Session + use<> {
        Intake { forwarder: self.clone(), caller }
    }
}

impl Intake {
    /// The rows as they will be sent. Those without a time get it now, and not when an outage ends.
    async fn prepare(&self, write: &Write) -> Result<Bytes> {
        let (schemas, incoming) = (&self.forwarder.schemas, Incoming::new(&write.batch)?);
        schemas.check(&write.stream, &incoming).await?;
        let rows =
            match (incoming.stamp(&write.batch, schemas.precision(), time::now())?, &write.encoded)
            {
                (Some(stamped), _) => {
                    Incoming::new(&stamped).and_then(|_| ipc::encode(&stamped))?
                }
                (None, Some(encoded)) => encoded.clone(),
                (None, None) => ipc::encode(&write.batch)?,
            };
        match rows.len() > limits::ENCODED_BATCH_BYTES {
            true => Err(error!(
                Invalid,
                "with their times, the rows are over the limit of 64 MiB a request"
            )),
            false => Ok(rows),
        }
    }
}

impl Session for Intake {
    async fn submit(&mut self, write: Write, _: Instant) -> Result<Done> {
        self.forwarder.door().recent_rights(&self.caller)?;
        let rows = self.prepare(&write).await.map_err(|cause| write.refused(cause))?;
        let permit = self.forwarder.write_budget.take(rows.len()).await?;
        let Write { stream, writer, sequence, batch, .. } = write;
        let durable = self.forwarder.buffer.append(Arrival {
            writer,
            sequence,
            stream,
            row_count: batch.num_rows(),
            rows,
        })?;
        Ok(holding(permit, durable))
    }
}
