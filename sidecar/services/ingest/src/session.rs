//! Turns each batch of one client call into an append in each region that it touches.

use std::{collections::HashMap, sync::Arc};

use arrow::array::RecordBatch;
use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use parking_lot::Mutex;
use runnel_auth::Direction;
use runnel_catalog::{Caller, Catalog, Stream};
use runnel_consensus::Outcome;
use runnel_env::Instant;
use runnel_error::{Reason, Result, error, spawned};
use runnel_model::{Id, Incoming, PartitionId, Privilege, StreamName, ipc};
use runnel_region::{ProducerSequence, RoutedRows};
use runnel_storage::Fullness;
use runnel_write::{Session, Submitted, Write, writer_named};
use uuid::Uuid;

use crate::{
    bad_rows::{Sifted, schema_of},
    generations::{EarlierWrites, writer_in},
    service::{Admitted, Ingest},
    type_check::has_large_integers,
};

/// The last sequence that a session has sent to each partition, for each stream that it writes to.
type LastSequences = HashMap<(PartitionId, StreamName), u64>;

/// The writes of one client call.
pub struct WriteSession {
    ingest: Ingest,
    caller: Caller,
    /// Chooses the partition in a stream without a key. By default the writer does.
    affinity: Option<Uuid>,
    /// The lock is never contended: it only lets a blocking thread borrow the map.
    last_sequences: Arc<Mutex<LastSequences>>,
    /// For each stream that it has written to, those of its last writer.
    earlier: HashMap<Id, Arc<EarlierWrites>>,
}

/// A write whose streams exist, and have all its columns.
struct Prepared {
    write: Write,
    /// `None` if all its rows are bad.
    good: Option<(Arc<Stream>, Arc<Incoming>)>,
    /// The database's `_rejected`, and the rows for it.
    bad: Option<(Arc<Stream>, RecordBatch)>,
}

impl Session for WriteSession {
    #[tracing::instrument(name = "write", level = "debug", skip_all, fields(stream = %write.stream))]
    async fn submit(&mut self, write: Write, arrived: Instant) -> Result<Submitted> {
        let ingest = &self.ingest;
        // An older catalog could send the rows to a stream that has since been deleted.
        let mut catalog = ingest.catalog.current_as_of(arrived).await?;
        let rights = ingest.authorizer.rights(&self.caller, &catalog)?;
        write.stream.check_not_reserved()?;
        rights.require(Privilege::Insert, &write.stream)?;
        if rights.quota().write.is_some() {
            ingest
                .authorizer
                .meter(&rights, Direction::Write)
                .pace(ipc::data_bytes(&write.batch))
                .await?;
            catalog = ingest.catalog.current().await?;
        }
        ingest.partitions.pace_writer(&catalog, &write.stream).await?;
        if let Some(raised) =
            catalog.write_target(&write.stream).filter(|stream| stream.raising_to.is_some())
        {
            ingest.partitions.finish_raise(raised).await?;
            catalog = ingest.catalog.local();
        }
        if catalog.write_target(&write.stream).is_none() {
            // A write that is refused must not create its stream, whose regions are not known yet.
            ingest.catalog.check_space(0..ingest.regions.count(), Fullness::ForWrites).await?;
        }

        let now_nanos = ingest.env.unix_nanos();
        let (prepared, admitted) = loop {
            let cause = match self.prepare(&catalog, write.clone()).await {
                Ok(prepared) => break prepared,
                Err(cause) => cause,
            };
            // If another writer has added a column meanwhile, other rows may be the bad ones.
            let newer = ingest.catalog.local();
            let is_outdated =
                schema_of(&newer, &write.stream) != schema_of(&catalog, &write.stream);
            match cause.reason {
                Reason::Stale if newer.version() > catalog.version() => catalog = newer,
                Reason::Invalid if is_outdated => catalog = newer,
                _ => return Err(write.refused(cause)),
            }
        };
        drop(write);
        let earlier = self.earlier_writes(&catalog, &prepared).await?;
        let set_aside_rows = prepared.bad.as_ref().map_or(0, |(_, rows)| rows.num_rows());
        let last_sequences = self.last_sequences.clone();
        let affinity = self.affinity;
        let encode = move || {
            encode(&catalog, prepared, earlier, affinity, now_nanos, &mut last_sequences.lock())
        };
        let routed = self.ingest.compute(&admitted, encode).await?;
        Ok(Submitted {
            set_aside_rows,
            durable: self.propose(routed, admitted.work_bytes, now_nanos).await?,
        })
    }
}

impl WriteSession {
    pub(crate) fn new(ingest: Ingest, caller: Caller, affinity: Option<Uuid>) -> Self {
        Self { ingest, caller, affinity, last_sequences: Arc::default(), earlier: HashMap::new() }
    }

    /// Lets the next write be that of another writer.
    pub fn change_writer(&mut self) {
        self.last_sequences.lock().clear();
    }

    /// Fails if the stream's partitions have been raised since the session's last write to it. That one may yet be
    /// refused, and this one must not overtake it.
    async fn earlier_writes(
        &mut self,
        catalog: &Catalog,
        Prepared { write, good, .. }: &Prepared,
    ) -> Result<Option<Arc<EarlierWrites>>> {
        let Some((stream, _)) = good else { return Ok(None) };
        let earlier = match self.earlier.get(&stream.id) {
            Some(known) if known.generation != stream.generation() => {
                return Err(error!(
                    Unavailable,
                    "{} has just got more partitions; send again", write.stream
                ));
            }
            Some(known) if known.writer == write.writer => known.clone(),
            _ => Arc::new(self.ingest.earlier_writes(catalog, stream, write.writer).await?),
        };
        self.earlier.insert(stream.id, earlier.clone());
        Ok(Some(earlier))
    }

    /// Takes out the write's bad rows, waits for memory, and changes the catalog as the rows require.
    async fn prepare(&self, catalog: &Catalog, write: Write) -> Result<(Prepared, Admitted)> {
        let ingest = &self.ingest;
        let Sifted { write, rejected, admitted } = ingest.sift(catalog, write).await?;
        let rows = Arc::new(Incoming::new(&write.batch)?);
        let admitted = match admitted {
            Some(admitted) => admitted,
            None => self.admit(catalog, &write, &rows).await?,
        };
        let stream = match catalog.stream_ready_for(&write.stream, &rows) {
            // Bad rows alone must not create a stream, or fix its key.
            _ if rejected.is_some() && write.batch.num_rows() == 0 => None,
            Some(stream) => Some(stream),
            None => Some(ingest.change_schema(catalog, &write, &rows, &admitted).await?),
        };
        if let Some(stream) = &stream {
            ingest.heed_type_check(catalog, stream, &rows, &admitted).await?;
        }
        let bad = match rejected {
            Some(rows) => Some((ingest.rejected_stream(catalog, &write.stream).await?, rows)),
            None => None,
        };
        Ok((Prepared { write, good: stream.map(|stream| (stream, rows)), bad }, admitted))
    }

    async fn admit(&self, catalog: &Catalog, write: &Write, rows: &Incoming) -> Result<Admitted> {
        let stored_bytes = rows.stored_bytes(&schema_of(catalog, &write.stream));
        let admitted = self.ingest.admit(stored_bytes).await?;
        // Text that is still to be parsed can be far larger than the values that it becomes.
        let written_bytes = match &write.encoded {
            Some(encoded) => encoded.len(),
            None => ipc::data_bytes(&write.batch),
        };
        Ok(Admitted { work_bytes: stored_bytes.max(written_bytes), ..admitted })
    }

    /// Queues an append in each region. The future that it returns ends once all are durable.
    async fn propose(
        &self,
        RoutedRows(by_region): RoutedRows,
        write_bytes: usize,
        now_nanos: i64,
    ) -> Result<BoxFuture<'static, Result<()>>> {
        let Ingest { catalog, regions, budgets, .. } = &self.ingest;
        catalog.check_space(by_region.keys().copied(), Fullness::ForWrites).await?;
        // Any one region keeps the whole write in memory, so each is charged for all of it.
        let mut permits = Vec::new();
        for region in by_region.keys() {
            permits.push(budgets.take(*region, write_bytes).await?);
        }
        let mut appends = Vec::new();
        for ((region, builder), permit) in by_region.into_iter().zip(permits) {
            let outcome = regions.submit(region, builder.into_proposal(now_nanos))?;
            let budgets = budgets.clone();
            appends.push(async move {
                let _permit = permit;
                let outcome = outcome.await?;
                budgets.note_answer(region);
                match outcome {
                    Outcome::Stale => Err(error!(
                        Unavailable,
                        "an earlier batch was not stored, or the stream has just changed"
                    )),
                    _ => Ok(()),
                }
            });
        }
        Ok(spawned(join_all(appends).map(Result::from_iter)).boxed())
    }
}

/// Converts the rows to the stream's types, splits them by partition, and encodes and compresses each
/// part. It is one function so that a large batch changes thread only once.
fn encode(
    catalog: &Catalog,
    Prepared { write, good, bad }: Prepared,
    earlier: Option<Arc<EarlierWrites>>,
    affinity: Option<Uuid>,
    now_nanos: i64,
    last_sequences: &mut LastSequences,
) -> Result<RoutedRows> {
    let mut routed = RoutedRows::default();
    let mut add = |stream: &Stream, batch: &RecordBatch, writer: Uuid, encoded| {
        let sequence = write.sequence;
        let large_integers_as_of = has_large_integers(batch).then(|| catalog.version());
        let sequence_in = |partition| {
            let after =
                last_sequences.insert((partition, write.stream.clone()), sequence).unwrap_or(0);
            let generation = stream.generation();
            let writer = writer_in(generation, writer);
            ProducerSequence { writer, sequence, after, generation, large_integers_as_of }
        };
        routed.add(
            catalog,
            stream,
            batch,
            affinity.unwrap_or(writer).as_bytes(),
            encoded,
            sequence_in,
        )
    };
    if let Some(((stream, rows), earlier)) = good.zip(earlier) {
        let conformed = rows
            .conform(&stream.layout.schema, catalog.cluster().precision, now_nanos)
            .map_err(|cause| write.refused(cause.into()))?;
        let source = affinity.unwrap_or(write.writer);
        let conformed = earlier.leave_out(&stream, conformed, write.sequence, source.as_bytes())?;
        // With the same schema, only the first column can have changed: missing times are filled in.
        let is_unchanged = conformed.num_rows() == write.batch.num_rows()
            && conformed.schema_ref() == write.batch.schema_ref()
            && Arc::ptr_eq(conformed.column(0), write.batch.column(0));
        add(&stream, &conformed, write.writer, write.encoded.clone().filter(|_| is_unchanged))?;
    }
    if let Some((rejected, rows)) = bad {
        // The writers of all the database's streams share `_rejected`. With the stream in the id, one
        // cannot make the rows of another stream's writer look like repeats.
        let writer = writer_named(&[write.writer.as_bytes(), write.stream.to_string().as_bytes()]);
        add(&rejected, &rows, writer, None)?;
    }
    Ok(routed)
}
