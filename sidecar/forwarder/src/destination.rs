//! The forwarder as a [`Destination`]: checks an application's batch, and buffers it or passes it on.

use bytes::Bytes;
use runnel_catalog::Caller;
use runnel_env::{Env, Instant};
use runnel_error::{Result, error, holding};
use runnel_model::{BadRows, Incoming, MqttTarget, StreamName, bad_rows, ipc, limits};
use runnel_proto::WriteRequest;
use runnel_write::{Destination, Session, StreamDescription, Submitted, Write};
use tokio::time::timeout;

use crate::{
    buffer::{NewBatch, PendingCommit},
    direct::{DirectWriter, RETRY_TIMEOUT},
    forwarder::{Acknowledge, Forwarder},
};

struct ForwarderSession {
    forwarder: Forwarder,
    caller: Caller,
    /// Created for the first batch that bypasses the buffer.
    direct: Option<DirectWriter>,
}

impl Destination for Forwarder {
    fn env(&self) -> &Env {
        &self.settings.env
    }

    async fn describe(&self, _: &Caller, stream: &StreamName) -> Result<StreamDescription> {
        let known = self.schemas.latest(stream).await?;
        Ok(StreamDescription {
            refuses_new_columns: known.as_ref().is_some_and(|known| known.refuses_new_columns),
            input: known.as_ref().map(|known| known.input.clone()).unwrap_or_default(),
            schema: known.map(|known| known.schema),
            precision: self.schemas.precision(),
            may_be_outdated: true,
        })
    }

    async fn mqtt_target(&self, _: &Caller, topic: &str) -> Result<MqttTarget> {
        let target = self.mqtt_routes.target(topic).await?;
        self.schemas.cached(target.stream()).await.map(|_| target)
    }

    fn session(&self, caller: Caller) -> impl Session + use<> {
        ForwarderSession { forwarder: self.clone(), caller, direct: None }
    }
}

impl ForwarderSession {
    /// Rows that an earlier start has left in the buffer go first.
    async fn pass_on(&mut self, request: WriteRequest) -> Result<PendingCommit> {
        let Forwarder { buffer, upstream, settings, .. } = &self.forwarder;
        let behind =
            |_| error!(Unavailable, "the cluster has not taken the forwarder's earlier rows yet");
        timeout(RETRY_TIMEOUT, buffer.until_drained()).await.map_err(behind)??;
        let direct = self
            .direct
            .get_or_insert_with(|| DirectWriter::new(settings.env.clone(), upstream.clone()));
        Ok(direct.send(request))
    }

    /// Returns the rows as they will be sent, and how many of them are marked as bad. Rows without a
    /// time get it now, and not when an outage ends.
    async fn prepare(&self, write: &Write) -> Result<(Bytes, usize)> {
        let schemas = &self.forwarder.schemas;
        write.stream.check_not_reserved()?;
        BadRows::stated_by(&write.batch)?;
        let marked = schemas.check(&write.stream, &write.batch).await?;
        let batch = marked.to_batch()?;
        let encoded = write.encoded.as_ref().filter(|_| !bad_rows::is_marked(&batch));
        let now_nanos = self.forwarder.env().unix_nanos();
        let with_times =
            Incoming::new(&batch)?.fill_missing_times(&batch, schemas.precision(), now_nanos)?;
        let rows = match (with_times, encoded) {
            (Some(with_times), _) => {
                Incoming::new(&with_times).and_then(|_| ipc::encode(&with_times))?
            }
            (None, Some(encoded)) => encoded.clone(),
            (None, None) => ipc::encode(&batch)?,
        };
        if rows.len() > limits::ENCODED_BATCH_BYTES {
            let limit = limits::size(limits::REQUEST_BYTES);
            return Err(error!(
                Invalid,
                "with their times, the rows are over the limit of {limit} a request"
            ));
        }
        Ok((rows, marked.bad_count()))
    }
}

impl Session for ForwarderSession {
    #[tracing::instrument(level = "debug", name = "buffer", skip_all, fields(stream = %write.stream))]
    async fn submit(&mut self, write: Write, _: Instant) -> Result<Submitted> {
        self.forwarder.authenticator().recent_rights(&self.caller)?;
        let (rows, set_aside_rows) =
            self.prepare(&write).await.map_err(|cause| write.refused(cause))?;
        let permit = self.forwarder.write_budget.take(rows.len()).await?;
        let Write { stream, writer, sequence, batch, .. } = write;
        let durable = match self.forwarder.settings.acknowledge {
            Acknowledge::Local => {
                let batch =
                    NewBatch { writer, sequence, stream, row_count: batch.num_rows(), rows };
                self.forwarder.buffer.append(batch).await?
            }
            Acknowledge::Cluster => {
                let writer = Bytes::copy_from_slice(writer.as_bytes());
                self.pass_on(WriteRequest {
                    stream: stream.to_string(),
                    rows,
                    writer,
                    sequence,
                    age_ms: 0,
                })
                .await?
            }
        };
        Ok(Submitted { set_aside_rows, durable: holding(permit, durable) })
    }
}
