//! Reads a region's batches from the store. Every method blocks.

use std::ops::{Bound, Range, RangeInclusive};

use bytes::Bytes;
use runnel_error::{Error, Result, error};
use runnel_model::{PartitionId, time};
use runnel_storage::{PayloadKey, codec};

use crate::{
    batch::{Arrival, Batch},
    keys,
    log::Log,
    page::{Chunk, PAGE_BYTES, PAGE_RECORDS, RowShape, chunks},
    replica::RegionReplica,
    span::Span,
    state::ProducerState,
};

impl RegionReplica {
    /// The batch that holds `position`.
    pub fn batch_at(&self, partition: PartitionId, position: u64) -> Result<Batch> {
        let first = self.batches_from(partition, position).next().transpose()?;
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
        let mut page = Vec::new();
        let mut next = positions.start;
        let mut bytes = 0;
        let mut batches = self.batches_from(partition, next);
        while next < positions.end && bytes < PAGE_BYTES && page.len() < PAGE_RECORDS {
            let batch = batches.next().transpose()?.filter(|batch| batch.start <= next);
            let batch = batch.ok_or_else(|| self.missing(partition, next))?;
            next = batch.positions().end;
            bytes += batch.summary.bytes;
            page.push(batch);
        }
        Ok(page)
    }

    /// Like [`Self::batches`], but the page begins and ends with a batch that may have event times among
    /// `times`, or is empty. Also returns the position at which the next page starts.
    pub fn batches_during(
        &self,
        partition: PartitionId,
        positions: &Range<u64>,
        times: &RangeInclusive<i64>,
    ) -> Result<(Vec<Batch>, u64)> {
        let start = self.skip_before(partition, positions, *times.start())?;
        let start = self.skip_outside_times(partition, start, times)?;
        let mut page = self.batches(partition, &(start..positions.end))?;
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
        if positions.is_empty() || has_reached(&self.batch_at(partition, positions.start)?) {
            return Ok(positions.start);
        }
        let first = self.search(partition, positions.clone(), has_reached)?;
        Ok(first.map_or(positions.end, |first| first.start))
    }

    /// A page of the rows at `positions`.
    pub fn page(
        &self,
        partition: PartitionId,
        positions: &Range<u64>,
        shape: RowShape<'_>,
    ) -> Result<Vec<Chunk>> {
        let positions = shape.limit(positions);
        let batches = self.batches(partition, &positions)?;
        let payloads = batches.iter().map(|batch| self.payload(&batch.payload_key(partition)));
        chunks(&batches, payloads.collect::<Result<_>>()?, &positions, shape.schema)
    }

    /// The end positions of a page of the batches that lie wholly within `positions`.
    pub fn batch_ends(&self, partition: PartitionId, positions: &Range<u64>) -> Result<Vec<u64>> {
        let ends =
            self.batches_from(partition, positions.start).map(|batch| Ok(batch?.positions().end));
        ends.take_while(|end| !matches!(end, Ok(end) if *end > positions.end))
            .take(PAGE_RECORDS)
            .collect()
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
        let log = self.state().log(key.partition);
        let arrival = Arrival { entry: key.entry, slot: key.slot };
        let batch =
            self.search(key.partition, log.start..log.end, |batch| batch.arrival >= arrival)?;
        Ok(batch.is_some_and(|batch| batch.arrival == arrival))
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

    /// A page of the keys of the client producers that last wrote before this time.
    pub fn producers_seen_before(&self, nanos: i64) -> Result<Vec<Bytes>> {
        let idle = self.records().scan(keys::CLIENT_PRODUCERS, ..).map(|record| {
            let (key, value) = record?;
            Ok((codec::decode::<ProducerState>(&value)?.seen_nanos < nanos).then_some(key))
        });
        idle.filter_map(Result::transpose).take(PAGE_RECORDS).collect()
    }

    /// The batches that end after `position`, in order.
    pub(crate) fn batches_from(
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
            Ok(Some((_, log))) if log.start <= position => {
                error!(
                    Damaged,
                    "the rows at position {position} of {partition:?} are missing from the store"
                )
            }
            _ => removed(),
        }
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
