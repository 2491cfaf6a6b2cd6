//! From a client's batch to an append in each region that it touches.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use runnel_consensus::Verdict;
use runnel_model::{Incoming, PartitionId, StreamName, time};
use uuid::Uuid;

use crate::{
    Node,
    catalog::{Draft, Stream},
    error::{Result, error, spawned},
    region::{Outgoing, Stamp, Writer},
};

/// The rows that may be on their way to disk at once. Past this, writers wait.
pub(crate) const WRITE_BUDGET_BYTES: usize = 16 << 20;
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

/// One connection's writes, which are stored in the order of their submission.
pub(crate) struct WriteSession {
    node: Node,
    last: Option<(Uuid, u64)>,
    /// The last sequence that this connection sent to each partition.
    sent: HashMap<PartitionId, u64>,
}

impl WriteSession {
    pub(crate) fn new(node: Node) -> Self {
        Self { node, last: None, sent: HashMap::new() }
    }

    /// Checks the write as a whole, and queues it. The future that it returns ends once it is durable.
    pub(crate) async fn submit(&mut self, write: Write) -> Result<BoxFuture<'static, Result<()>>> {
        let (writer, last) = self.last.unwrap_or((write.writer, 0));
        if write.writer != writer || write.sequence <= last {
            return Err(error!(Invalid, "a call has one writer, whose sequence rises from 1"));
        }
        self.last = Some((writer, write.sequence));

        self.node.store.check_room()?;
        let now_nanos = time::now();
        let (stream, conformed) = self.conform(&write, now_nanos).await?;
        let outgoing = self.route(&stream, &conformed, write)?;

        let payloads = outgoing.values().flat_map(|outgoing| &outgoing.payloads);
        let bytes =
            WRITE_OVERHEAD_BYTES + payloads.map(|payload| payload.rows.len()).sum::<usize>();
        let budget =
            self.node.write_budget.clone().acquire_many_owned(bytes.min(WRITE_BUDGET_BYTES) as u32);
        let permit = budget.await.map_err(|cause| error!(Unavailable, "{cause}"))?;

        let mut verdicts = Vec::new();
        for (region, outgoing) in outgoing {
            verdicts
                .push(self.node.regions[region].submit(outgoing.into_proposal(now_nanos)).await?);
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

    /// A batch that does not fit changes nothing, not even the schema.
    async fn conform(&self, write: &Write, now_nanos: i64) -> Result<(Arc<Stream>, RecordBatch)> {
        let catalog = self.node.catalog.state();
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
                    self.node.start_definitions(|_| true).await?;
                    Ok(conformed)
                }
            }
        };
        attempt.await.map_err(|cause| crate::Error {
            message: format!("cannot write to {}: {cause}", write.stream),
            ..cause
        })
    }

    fn route(
        &mut self,
        stream: &Stream,
        conformed: &RecordBatch,
        write: Write,
    ) -> Result<BTreeMap<usize, Outgoing>> {
        let Write { writer, sequence, batch: written, encoded, .. } = write;
        let is_as_written = conformed.schema_ref() == written.schema_ref()
            && Arc::ptr_eq(conformed.column(0), written.column(0));
        let catalog = self.node.catalog.state();
        let layout = &stream.layout;
        let mut outgoing = BTreeMap::<_, Outgoing>::new();
        for (index, rows) in
            layout.partitioning.split(&layout.schema, conformed, writer.as_bytes())?
        {
            let partition = PartitionId::new(stream.id, index);
            let after = self.sent.insert(partition, sequence).unwrap_or(0);
            let stamp = Stamp { writer: Writer::Client(writer), sequence, after };
            let encoded =
                encoded.clone().filter(|_| is_as_written && rows.num_rows() == written.num_rows());
            let region = outgoing.entry(catalog.region_of(stream, index)).or_default();
            region.add(partition, stream.retention_class(), Some(stamp), &rows.into(), encoded)?;
        }
        Ok(outgoing)
    }
}
