//! From a client's batch to an append in each region that it touches.

use std::{collections::HashMap, sync::Arc, time::Instant};

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use ring::digest::{Context, SHA256};
use runnel_consensus::{Proposal, Verdict};
use runnel_model::{
    Incoming, PartitionId, Privilege, Schema, StreamName,
    time::{self, Precision},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use crate::{
    Error, Node,
    access::Caller,
    catalog::{Catalog, Draft, Stream},
    error::{Result, error, spawned},
    region::{Command, Outgoing, Routed, Stamp, Turn, Writer},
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

/// A writer's id for a protocol that has none of its own. With the user among the parts, no other can come by it.
pub(crate) fn writer_named(parts: &[&[u8]]) -> Uuid {
    let mut digest = Context::new(&SHA256);
    for part in parts {
        digest.update(&(part.len() as u64).to_be_bytes());
        digest.update(part);
    }
    Uuid::from_bytes(digest.finish().as_ref().first_chunk().copied().unwrap_or_default())
}

/// What a writer may know of a stream before it writes.
pub(crate) struct Prospect {
    /// None if there is no such stream yet.
    pub(crate) schema: Option<Schema>,
    pub(crate) precision: Precision,
    pub(crate) may_be_outdated: bool,
    pub(crate) refuses_new_columns: bool,
}

/// A node or a forwarder.
pub(crate) trait Destination: Clone + Send + Sync + 'static {
    fn prospect(
        &self,
        caller: &Caller,
        stream: &StreamName,
    ) -> impl Future<Output = Result<Prospect>> + Send;

    fn session(&self, caller: Caller) -> impl Session + use<Self>;
}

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
        })
    }

    fn session(&self, caller: Caller) -> impl Session + use<> {
        WriteSession::new(self.clone(), caller)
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

impl Node {
    /// Queues a Kafka producer's batch for the partition that it has chosen.
    pub(crate) async fn produce(
        &self,
        catalog: &Catalog,
        inlet: &Stream,
        index: u16,
        turn: Turn,
        rows: Incoming,
    ) -> Result<BoxFuture<'static, Result<Verdict>>> {
        let (schema, now_nanos) = (&inlet.layout.schema, time::now());
        let permit = self.write_budget.take(rows.stored_bytes(schema)).await?;
        let (rows, mut outgoing) =
            (rows.conform(schema, catalog.cluster().precision, now_nanos)?, Outgoing::default());
        outgoing.add(
            PartitionId::new(inlet.id, index),
            inlet.retention_class(),
            None,
            &rows.into(),
            None,
        )?;
        let append = outgoing.appends.pop().ok_or_else(|| error!(Invalid, "the batch is empty"))?;
        let proposal = Proposal {
            command: Command::Produce { now_nanos, turn, append },
            payloads: outgoing.payloads,
        };
        Ok(spawned(
            self.submit(catalog.region_of(inlet, index), proposal)?.inspect(|_| drop(permit)),
        )
        .boxed())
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
