//! From a client's batch to an append in each region that it touches.

use std::{collections::HashMap, sync::Arc, time::Instant};

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use runnel_consensus::Verdict;
use runnel_model::{Incoming, PartitionId, Privilege, Schema, StreamName, time};

use super::{Destination, Prospect, Session, Write};
use crate::{
    Node,
    access::Caller,
    catalog::{Catalog, Draft, Stream},
    error::{Result, error, holding},
    region::{Routed, Stamp, Writer},
};

impl Destination for Node {
    async fn prospect(&self, caller: &Caller, name: &StreamName) -> Result<Prospect> {
        let catalog = self.current_catalog().await?;
        let (rights, stream) = (self.rights(caller, &catalog)?, catalog.inlet(name));
        if !rights.may_know_of(name) {
            rights.require(Privilege::Insert, name)?;
        }
        Ok(Prospect {
            schema: stream.map(|stream| stream.layout.schema.clone()),
            precision: catalog.cluster().precision,
            may_be_outdated: false,
            refuses_new_columns: stream.is_some_and(|stream| stream.refuses_new_columns()),
            input: stream.map(|stream| stream.input.clone()).unwrap_or_default(),
        })
    }

    fn session(&self, caller: Caller) -> impl Session + use<> {
        WriteSession { node: self.clone(), caller, sent: HashMap::new() }
    }
}

struct WriteSession {
    node: Node,
    caller: Caller,
    /// The last sequence that this connection sent to each partition.
    sent: HashMap<PartitionId, u64>,
}

impl Session for WriteSession {
    async fn submit(
        &mut self,
        write: Write,
        arrived: Instant,
    ) -> Result<BoxFuture<'static, Result<()>>> {
        // An older catalog could send the rows to a stream that has since been deleted.
        let catalog = self.node.catalog_since(arrived).await?;
        self.node.rights(&self.caller, &catalog)?.require(Privilege::Insert, &write.stream)?;
        self.node.check_room_since(arrived).await?;
        let now_nanos = time::now();
        let incoming = Incoming::new(&write.batch).map_err(|cause| write.refused(cause.into()))?;
        let schema = catalog
            .inlet(&write.stream)
            .map_or_else(Schema::default, |it| it.layout.schema.clone());
        let _preparing = self.node.preparing_budget.take(incoming.stored_bytes(&schema)).await?;
        let (stream, conformed) = self.conform(&catalog, &write, incoming, now_nanos).await?;
        let Routed(outgoing) = self.route(&catalog, &stream, &conformed, write)?;

        let payloads = outgoing.values().flat_map(|outgoing| &outgoing.payloads);
        let permit =
            self.node.write_budget.take(payloads.map(|payload| payload.rows.len()).sum()).await?;

        let mut verdicts = Vec::new();
        for (region, outgoing) in outgoing {
            verdicts.push(self.node.submit(region, outgoing.into_proposal(now_nanos))?);
        }
        Ok(holding(permit, async move {
            for verdict in verdicts {
                if verdict.await? == Verdict::Stale {
                    return Err(error!(Unavailable, "an earlier batch was not stored"));
                }
            }
            Ok(())
        }))
    }
}

impl WriteSession {
    /// A batch that does not fit changes nothing, not even the schema.
    async fn conform(
        &self,
        catalog: &Catalog,
        write: &Write,
        incoming: Incoming,
        now_nanos: i64,
    ) -> Result<(Arc<Stream>, RecordBatch)> {
        let attempt = async {
            let conform = |stream: Arc<Stream>| {
                let batch = incoming.conform(
                    &stream.layout.schema,
                    catalog.cluster().precision,
                    now_nanos,
                )?;
                Ok((stream, batch))
            };
            match catalog.stream_ready_for(&write.stream, &incoming) {
                Some(stream) => conform(stream),
                None => {
                    let prepare = |draft: &mut Draft| {
                        conform(draft.prepare_stream(&write.stream, &incoming)?)
                    };
                    let conformed = self.node.transact(prepare).await?;
                    // The new columns may be what a definition was waiting for, and these rows are its first.
                    self.node.start_definitions(catalog, |_| true).await?;
                    Ok(conformed)
                }
            }
        };
        attempt.await.map_err(|cause| write.refused(cause))
    }

    fn route(
        &mut self,
        catalog: &Catalog,
        stream: &Stream,
        conformed: &RecordBatch,
        write: Write,
    ) -> Result<Routed> {
        let Write { writer, sequence, batch: written, encoded, .. } = write;
        let is_as_written = conformed.schema_ref() == written.schema_ref()
            && Arc::ptr_eq(conformed.column(0), written.column(0));
        let stamp = |partition| {
            let after = self.sent.insert(partition, sequence).unwrap_or(0);
            Stamp { writer: Writer::Client(writer), sequence, after }
        };
        let (mut routed, encoded) = (Routed::default(), encoded.filter(|_| is_as_written));
        routed.add(catalog, stream, conformed, writer.as_bytes(), encoded, stamp)?;
        Ok(routed)
    }
}
