//! From a client's batch to an append in each region that it touches.

use std::{collections::HashMap, sync::Arc, time::Instant};

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use runnel_consensus::Verdict;
use runnel_model::{Incoming, PartitionId, Privilege, StreamName, time};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use crate::{
    Error, Node,
    access::Caller,
    catalog::{Catalog, Draft, Stream},
    error::{Result, error, spawned},
    region::{Routed, Stamp, Writer},
};

/// The rows that may be on their way to disk at once. Past this, writers wait.
const WRITE_BUDGET_BYTES: usize = 16 << 20;
/// What a write costs beside its rows, so that tiny writes are bounded too.
const WRITE_OVERHEAD_BYTES: usize = 4 << 10;

pub(crate) struct Write {
    pub(crate) stream: StreamName,
    pub(crate) writer: Uuid,
    pub(crate) sequence: u64,
    pub(crate) batch: RecordBatch,
    /// The batch as an Arrow IPC stream, if it came as one.
    pub(crate) encoded: Option<Bytes>,
}

impl Write {
    pub(crate) fn refused(&self, cause: Error) -> Error {
        Error { message: format!("cannot write to {}: {cause}", self.stream), ..cause }
    }
}

/// One call's writes, which are stored in the order of their submission.
pub(crate) trait Session: Send + 'static {
    /// Checks the write as a whole, and queues it. The future that it returns ends once it is durable.
    fn submit(
        &mut self,
        write: Write,
        arrived: Instant,
    ) -> impl Future<Output = Result<BoxFuture<'static, Result<()>>>> + Send;
}

/// Bounds the memory of the writes that are on their way to disk. Cheap to clone.
#[derive(Clone)]
pub(crate) struct WriteBudget(Arc<Semaphore>);

impl Default for WriteBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(WRITE_BUDGET_BYTES)))
    }
}

impl WriteBudget {
    pub(crate) async fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let share = (bytes + WRITE_OVERHEAD_BYTES).min(WRITE_BUDGET_BYTES) as u32;
        self.0
            .clone()
            .acquire_many_owned(share)
            .await
            .map_err(|cause| error!(Unavailable, "{cause}"))
    }
}

pub(crate) struct WriteSession {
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
        let (stream, conformed) = self.conform(&catalog, &write, now_nanos).await?;
        let Routed(outgoing) = self.route(&catalog, &stream, &conformed, write)?;

        let payloads = outgoing.values().flat_map(|outgoing| &outgoing.payloads);
        let permit =
            self.node.write_budget.take(payloads.map(|payload| payload.rows.len()).sum()).await?;

        let mut verdicts = Vec::new();
        for (region, outgoing) in outgoing {
            verdicts.push(self.node.submit(region, outgoing.into_proposal(now_nanos))?);
        }
        // On its own task, so that a client that stops reading its answers keeps none of the budget.
        let durable = spawned(async move {
            let _permit = permit;
            for verdict in verdicts {
                if verdict.await? == Verdict::Stale {
                    return Err(error!(Unavailable, "an earlier batch was not stored"));
                }
            }
            Ok(())
        });
        Ok(durable.boxed())
    }
}

impl WriteSession {
    pub(crate) fn new(node: Node, caller: Caller) -> Self {
        Self { node, caller, sent: HashMap::new() }
    }

    /// A batch that does not fit changes nothing, not even the schema.
    async fn conform(
        &self,
        catalog: &Catalog,
        write: &Write,
        now_nanos: i64,
    ) -> Result<(Arc<Stream>, RecordBatch)> {
        let attempt = async {
            let incoming = Incoming::new(&write.batch)?;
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
