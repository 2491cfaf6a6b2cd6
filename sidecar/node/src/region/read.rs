//! Reading a region's batches from the store. All of it blocks.

use std::ops::{Bound, Range};

use bytes::Bytes;
use runnel_model::PartitionId;
use runnel_storage::{PayloadKey, codec};

use super::{
    Batch, Log, Piece, RegionReplica, Shape, keys,
    page::{PAGE_BYTES, PAGE_RECORDS, pieces},
    state::Mark,
};
use crate::error::{Error, Result, error};

impl RegionReplica {
    /// The batch that holds `position`.
    pub(crate) fn batch_at(&self, partition: PartitionId, position: u64) -> Result<Batch> {
        let first = self.batches_from(partition, position).next().transpose()?;
        first
            .filter(|batch| batch.start <= position)
            .ok_or_else(|| self.missing(partition, position))
    }

    /// The first batch with any of `positions` that `is_reached` accepts. It must accept all later ones.
    pub(crate) fn search(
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
    pub(crate) fn batches(
        &self,
        partition: PartitionId,
        positions: &Range<u64>,
    ) -> Result<Vec<Batch>> {
        let (mut page, mut next, mut bytes) = (Vec::new(), positions.start, 0);
        let mut batches = self.batches_from(partition, next);
        while next < positions.end && bytes < PAGE_BYTES && page.len() < PAGE_RECORDS {
            let batch = batches.next().transpose()?.filter(|batch| batch.start <= next);
            let batch = batch.ok_or_else(|| self.missing(partition, next))?;
            (next, bytes) = (batch.positions().end, bytes + batch.summary.bytes);
            page.push(batch);
        }
        Ok(page)
    }

    /// A page of the rows at `positions`.
    pub(crate) fn page(
        &self,
        partition: PartitionId,
        positions: &Range<u64>,
        shape: Shape<'_>,
    ) -> Result<Vec<Piece>> {
        let positions = shape.limit(positions);
        let batches = self.batches(partition, &positions)?;
        let payloads = batches.iter().map(|batch| self.payload(&batch.payload_key(partition)));
        pieces(&batches, payloads.collect::<Result<_>>()?, &positions, shape.schema)
    }

    /// The end positions of a page of the batches that lie wholly within `positions`.
    pub(crate) fn batch_ends(
        &self,
        partition: PartitionId,
        positions: &Range<u64>,
    ) -> Result<Vec<u64>> {
        let ends =
            self.batches_from(partition, positions.start).map(|batch| Ok(batch?.positions().end));
        ends.take_while(|end| !matches!(end, Ok(end) if *end > positions.end))
            .take(PAGE_RECORDS)
            .collect()
    }

    /// Until its entry is applied here, the key may hold rows that were never committed.
    pub(crate) fn payload(&self, key: &PayloadKey) -> Result<Bytes> {
        let shelf = self.seat().shelf();
        if key.entry >= self.applied_end() {
            return Err(error!(Unavailable, "the rows have not reached this replica"));
        }
        match self.store.find_payload(shelf, key)? {
            Some(payload) => Ok(payload),

            None if !self.is_running() => Err(error!(Unavailable, "the replica has been given up")),
            // Asking again records the damage.
            None if self.state().holds(key) => Ok(self.store.payload(shelf, key)?),
            None => Err(removed()),
        }
    }

    /// A page of the keys of all that the partition holds, from after `cursor`.
    pub(crate) fn content_keys(
        &self,
        partition: PartitionId,
        cursor: Option<Bytes>,
    ) -> Result<Vec<Bytes>> {
        let from = cursor.map_or(Bound::Unbounded, |key| Bound::Excluded(key.to_vec()));
        let records = self.records().scan(&keys::contents(partition), (from, Bound::Unbounded));
        records.take(PAGE_RECORDS).map(|record| Ok(record?.0)).collect()
    }

    /// A page of the keys of the clients that were last seen before this time.
    pub(crate) fn clients_seen_before(&self, nanos: i64) -> Result<Vec<Bytes>> {
        let marks = self.records().scan(keys::CLIENTS, ..).map(|record| {
            let (key, value) = record?;
            Ok((codec::decode::<Mark>(&value)?.seen_nanos < nanos).then_some(key))
        });
        marks.filter_map(Result::transpose).take(PAGE_RECORDS).collect()
    }

    pub(super) fn batches_from(
        &self,
        partition: PartitionId,
        position: u64,
    ) -> impl Iterator<Item = Result<Batch>> {
        let records =
            self.records().scan(&keys::batches(partition), (position + 1).to_be_bytes().to_vec()..);
        records.map(|record| Ok(codec::decode(&record?.1)?))
    }

    /// A reader's view can be overtaken by a trim or a deletion. Any other gap is damage.
    fn missing(&self, partition: PartitionId, position: u64) -> Error {
        // From the records, since they can be ahead of the state.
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
}

fn removed() -> Error {
    error!(NotFound, "the rows were removed while they were being read")
}
