//! Reads a region's batches from the store. Every method blocks.
//!
//! A *batch* is as it was written, even if it is now in a block. What is *stored* is a whole block, or
//! a batch that is in none.

use std::ops::{Bound, Range, RangeInclusive};

use bytes::Bytes;
use itertools::Itertools;
use runnel_error::{Error, Result, error};
use runnel_model::{PartitionId, time};
use runnel_storage::{PayloadKey, codec};

use crate::{
    arrival::Arrival,
    batch::Batch,
    command::{Command, Writer},
    keys,
    log::Log,
    page::{Chunk, PAGE_BYTES, PAGE_RECORDS, RowShape, chunks},
    payload::StoredRows,
    repacking::Repacking,
    replica::RegionReplica,
    span::Span,
    state::ProducerState,
};

/// Reads the payloads of a partition's batches. Those that follow each other in a block share one.
pub struct Payloads<'a> {
    replica: &'a RegionReplica,
    partition: PartitionId,
    last: Option<(PayloadKey, StoredRows)>,
}

impl Payloads<'_> {
    pub fn of(&mut self, batch: &Batch) -> Result<StoredRows> {
        let key = batch.payload_key(self.partition);
        let payload = match self.last.take() {
            Some((last, payload)) if last == key => payload,
            _ => self.replica.payload(&key)?.into(),
        };
        Ok(self.last.insert((key, payload)).1.clone())
    }

    /// A page of the rows at `positions`.
    pub fn page(&mut self, positions: &Range<u64>, shape: RowShape<'_>) -> Result<Vec<Chunk>> {
        let positions = shape.limit(positions);
        let batches = self.replica.batches(self.partition, &positions)?;
        let payloads = batches.iter().map(|batch| self.of(batch)).try_collect()?;
        chunks(&batches, payloads, &positions, shape.schema)
    }
}

impl RegionReplica {
    /// The batch that holds `position`.
    pub fn batch_at(&self, partition: PartitionId, position: u64) -> Result<Batch> {
        let batch = self.stored_at(partition, position)?.written_from(position).next();
        batch.ok_or_else(|| self.missing(partition, position))
    }

    /// The stored batch or block that holds `position`.
    pub fn stored_at(&self, partition: PartitionId, position: u64) -> Result<Batch> {
        let first = self.stored_from(partition, position).next().transpose()?;
        first
            .filter(|batch| batch.start <= position)
            .ok_or_else(|| self.missing(partition, position))
    }

    /// Finds by binary search the first batch at `positions` that `is_reached` accepts. That must
    /// also accept all later batches.
    pub fn search(
        &self,
        partition: PartitionId,
        mut positions: Range<u64>,
        is_reached: impl Fn(&Batch) -> bool,
    ) -> Result<Option<Batch>> {
        let mut first = None;
        while !positions.is_empty() {
            let batch = self.batch_at(partition, positions.start.midpoint(positions.end))?;
            if is_reached(&batch) {
                positions.end = batch.start;
                first = Some(batch);
            } else {
                positions.start = batch.positions().end;
            }
        }
        Ok(first)
    }

    /// A page of the batches that hold `positions`.
    pub fn batches(&self, partition: PartitionId, positions: &Range<u64>) -> Result<Vec<Batch>> {
        let stored = self.stored_from(partition, positions.start);
        let batches = stored.map_ok(|stored| stored.written_from(positions.start)).flatten_ok();
        self.take_page(partition, batches, positions, PAGE_BYTES)
    }

    /// A page of the stored batches and blocks that hold `positions`.
    pub fn stored(&self, partition: PartitionId, positions: &Range<u64>) -> Result<Vec<Batch>> {
        self.take_page(
            partition,
            self.stored_from(partition, positions.start),
            positions,
            PAGE_BYTES,
        )
    }

    /// The first of `batches`, which must hold `positions` without a gap, until they have `full_bytes`.
    pub(crate) fn take_page(
        &self,
        partition: PartitionId,
        mut batches: impl Iterator<Item = Result<Batch>>,
        positions: &Range<u64>,
        full_bytes: u64,
    ) -> Result<Vec<Batch>> {
        let mut page = Vec::new();
        let mut next = positions.start;
        let mut bytes = 0;
        while next < positions.end && bytes < full_bytes && page.len() < PAGE_RECORDS {
            // A block that has replaced the batches so far would repeat their rows.
            let follows =
                |batch: &Batch| batch.start == next || page.is_empty() && batch.start < next;
            let batch = batches.next().transpose()?.filter(follows);
            let batch = batch.ok_or_else(|| self.missing(partition, next))?;
            next = batch.positions().end;
            bytes += batch.summary.bytes;
            page.push(batch);
        }
        Ok(page)
    }

    /// Like [`Self::stored`], but the page begins and ends with one that may have event times among
    /// `times`, or is empty. Also returns the position at which the next page starts.
    pub fn stored_during(
        &self,
        partition: PartitionId,
        positions: &Range<u64>,
        times: &RangeInclusive<i64>,
    ) -> Result<(Vec<Batch>, u64)> {
        let start = self.skip_before(partition, positions, *times.start())?;
        let start = self.skip_outside_times(partition, start, times)?;
        let mut page = self.stored(partition, &(start..positions.end))?;
        let end = page.last().map_or(start, |last| last.positions().end).min(positions.end);
        let is_outside = |batch: &Batch| !time::overlap(&batch.summary.times, times);
        while page.pop_if(|batch| is_outside(batch)).is_some() {}
        Ok((page.into_iter().skip_while(is_outside).collect(), end))
    }

    /// Moves past the first batches at `positions`, as long as no event time has reached `nanos`.
    fn skip_before(
        &self,
        partition: PartitionId,
        positions: &Range<u64>,
        nanos: i64,
    ) -> Result<u64> {
        let has_reached = |batch: &Batch| batch.greatest_time_so_far >= nanos;
        // Every page of a scan but the first needs no search.
        if positions.is_empty() || has_reached(&self.stored_at(partition, positions.start)?) {
            return Ok(positions.start);
        }
        let first = self.search(partition, positions.clone(), has_reached)?;
        Ok(first.map_or(positions.end, |first| first.start))
    }

    /// A reader of the partition's payloads.
    pub fn payloads(&self, partition: PartitionId) -> Payloads<'_> {
        Payloads { replica: self, partition, last: None }
    }

    /// The command that removes the next of the batches before `end`, if there are any.
    pub fn next_trim(&self, partition: PartitionId, end: u64) -> Result<Option<Command>> {
        let log = self.state().log(partition);
        if log.start >= end.min(log.end) {
            return Ok(None);
        }
        let first = self.stored_at(partition, log.start)?;
        let block_end = first.positions().end;
        if block_end > end {
            let is_any_due = first
                .written_from(log.start)
                .next()
                .is_some_and(|batch| batch.positions().end <= end);
            return Ok(is_any_due.then_some(Command::TrimBlock { partition, block_end, end }));
        }
        let ends = self.stored_from(partition, log.start).map_ok(|stored| stored.positions().end);
        let ends = ends
            .take_while(|next| !matches!(next, Ok(next) if *next > end.min(log.end)))
            .take(PAGE_RECORDS);
        Ok(Some(Command::Trim { partition, ends: ends.try_collect()? }))
    }

    /// Reads a batch's rows. Fails until the batch's entry is applied on this replica, because
    /// until then the key may hold rows that were never committed.
    pub fn payload(&self, key: &PayloadKey) -> Result<Bytes> {
        let namespace = self.id().namespace();
        if key.entry >= self.applied_end() {
            return Err(error!(Unavailable, "the rows have not reached this replica"));
        }
        match self.store.find_payload(namespace, key)? {
            Some(payload) => Ok(payload),
            None if !self.is_running() => Err(error!(Unavailable, "the replica has been given up")),
            // `Store::payload` reads again, and records the missing rows as damage.
            None if self.has_batch(key)? => Ok(self.store.payload(namespace, key)?),
            None => Err(removed()),
        }
    }

    /// Whether the payload is that of a batch. One that was a repeat, or was never committed, is not,
    /// though it keeps its space for as long as the batches around it.
    pub fn has_batch(&self, key: &PayloadKey) -> Result<bool> {
        if key.class.is_of_blocks() {
            return Ok(self.records().get(&keys::block_entry(key.partition, key.entry))?.is_some());
        }
        let log = self.state().log(key.partition);
        let arrival = Arrival::from(key);
        let batch =
            self.search(key.partition, log.start..log.end, |batch| batch.arrival >= arrival)?;
        Ok(batch.is_some_and(|batch| batch.arrival == arrival && !batch.is_repacked()))
    }

    /// A page of the keys of a partition's records, starting after `cursor`.
    pub fn content_keys(
        &self,
        partition: PartitionId,
        cursor: Option<Bytes>,
    ) -> Result<Vec<Bytes>> {
        let from = cursor.map_or(Bound::Unbounded, |key| Bound::Excluded(key.to_vec()));
        let records = self.records().scan(&keys::contents(partition), (from, Bound::Unbounded));
        records.take(PAGE_RECORDS).map(|record| Ok(record?.0)).collect()
    }

    /// The last sequence of a writer that the partition has stored, or 0.
    pub fn last_sequence(&self, partition: PartitionId, writer: Writer) -> Result<u64> {
        let stored: Option<ProducerState> =
            self.records().read(&keys::producer(partition, writer))?;
        Ok(stored.unwrap_or_default().sequence)
    }

    /// A page of the keys of the client producers that last wrote before this time.
    pub fn producers_seen_before(&self, nanos: i64) -> Result<Vec<Bytes>> {
        let idle = self.records().scan(keys::CLIENT_PRODUCERS, ..).map(|record| {
            let (key, value) = record?;
            Ok((codec::decode::<ProducerState>(&value)?.seen_nanos < nanos).then_some(key))
        });
        idle.filter_map(Result::transpose).take(PAGE_RECORDS).collect()
    }

    /// The stored batches and blocks that end after `position`, in order.
    pub(crate) fn stored_from(
        &self,
        partition: PartitionId,
        position: u64,
    ) -> impl Iterator<Item = Result<Batch>> {
        let records =
            self.records().scan(&keys::batches(partition), (position + 1).to_be_bytes().to_vec()..);
        records.map(|record| Ok(codec::decode(&record?.1)?))
    }

    /// The error for a batch that was not found. A trim or an erase may have overtaken the reader,
    /// and any other gap is damage.
    fn missing(&self, partition: PartitionId, position: u64) -> Error {
        // The log is read from the records, because they can be ahead of the published state.
        match self.records().read::<(PartitionId, Log)>(&keys::log(partition)) {
            Err(error) => error.into(),
            Ok(_) if self.is_being_replaced(partition, position) => {
                error!(Unavailable, "the rows were repacked while they were being read")
            }
            Ok(Some((_, log))) if log.start <= position => {
                error!(
                    Damaged,
                    "the rows at position {position} of {partition:?} are missing from the store"
                )
            }
            _ => removed(),
        }
    }

    /// Whether a batch may have been missed because a read saw only part of its repacking's commit.
    fn is_being_replaced(&self, partition: PartitionId, position: u64) -> bool {
        let published_end = self.state().repacking(partition).end;
        let stored = self.records().read::<(PartitionId, Repacking)>(&keys::repacking(partition));
        matches!(stored, Ok(Some((_, stored))) if (published_end..stored.end).contains(&position))
            || matches!(self.stored_from(partition, position).next(), Some(Ok(now)) if now.start <= position)
    }

    /// The positions at which spans end, after the start of `positions` and up to their end.
    pub(crate) fn span_ends(
        &self,
        partition: PartitionId,
        positions: &Range<u64>,
    ) -> Result<Vec<u64>> {
        let key = |position: u64| position.to_be_bytes().to_vec();
        let spans = self
            .records()
            .scan(&keys::spans(partition), key(positions.start + 1)..=key(positions.end));
        spans.map(|record| Ok(codec::decode::<Span>(&record?.1)?.end)).collect()
    }

    /// Moves `position` past the spans that have no event time among `times`, and returns it.
    pub fn skip_outside_times(
        &self,
        partition: PartitionId,
        mut position: u64,
        times: &RangeInclusive<i64>,
    ) -> Result<u64> {
        let first = (position + 1).to_be_bytes().to_vec();
        for record in self.records().scan(&keys::spans(partition), first..).take(PAGE_RECORDS) {
            let Span { start, end, least_time, greatest_time, .. } = codec::decode(&record?.1)?;
            // If the span at `position` has just been trimmed, the next one starts later. The rows
            // between them must count as lost, so they are not skipped.
            if start > position || time::overlap(&(least_time..=greatest_time), times) {
                break;
            }
            position = end;
        }
        Ok(position)
    }
}

fn removed() -> Error {
    error!(NotFound, "the rows were removed while they were being read")
}
