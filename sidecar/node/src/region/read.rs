//! Reading a region's batches and tables from the store. All of it blocks.

use std::ops::{Bound, Range};

use bytes::Bytes;
use runnel_language::Rows;
use runnel_model::{PartitionId, Schema, ipc};
use runnel_storage::{PayloadKey, codec};

use super::{Batch, Region, keys, state::Mark};
use crate::error::{Error, Result, error};

/// A page ends at whichever of these it reaches first.
const PAGE_BYTES: u64 = 1 << 20;
const PAGE_RECORDS: usize = 4_096;

impl Region {
    /// The batch that holds `position`.
    pub(crate) fn batch_at(&self, partition: PartitionId, position: u64) -> Result<Batch> {
        let first = self.batches_from(partition, position).next().transpose()?;
        first
            .filter(|batch| batch.start <= position)
            .ok_or_else(|| self.missing(partition, position))
    }

    /// A page of the batches that hold `positions`, with at least one.
    pub(crate) fn batches(
        &self,
        partition: PartitionId,
        positions: &Range<u64>,
    ) -> Result<Vec<Batch>> {
        let (mut page, mut next, mut bytes) = (Vec::new(), positions.start, 0);
        let mut stored = self.batches_from(partition, next);
        while next < positions.end && bytes < PAGE_BYTES && page.len() < PAGE_RECORDS {
            let batch = stored.next().transpose()?.filter(|batch| batch.start <= next);
            let batch = batch.ok_or_else(|| self.missing(partition, next))?;
            (next, bytes) = (batch.positions().end, bytes + batch.summary.bytes);
            page.push(batch);
        }
        Ok(page)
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

    /// The batch as it is stored.
    pub(crate) fn payload(&self, partition: PartitionId, batch: &Batch) -> Result<Bytes> {
        let (entry, slot) = (batch.arrival.entry, batch.arrival.slot);
        let key = PayloadKey { class: batch.class, group: self.id, entry, slot, partition };
        self.store.payload(&key)?.ok_or_else(|| self.missing(partition, batch.start))
    }

    /// The batch's rows, with exactly the columns of `schema`.
    pub(crate) fn rows(
        &self,
        partition: PartitionId,
        batch: &Batch,
        schema: &Schema,
    ) -> Result<Rows> {
        let stored = ipc::decode(self.payload(partition, batch)?)
            .map_err(|cause| error!(Damaged, "{cause}"))?;
        Ok(Rows { batch: schema.align(&stored)?, offsets: Some(batch.offsets()) })
    }

    pub(crate) fn table_row(&self, partition: PartitionId, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.records().get(&keys::table_row(partition, key))?)
    }

    /// A page of the table's values whose keys start with `prefix`, which is empty after the last.
    /// `cursor` starts as none, and is moved past the page.
    pub(crate) fn table_page(
        &self,
        partition: PartitionId,
        prefix: &[u8],
        cursor: &mut Option<Vec<u8>>,
    ) -> Result<Vec<Bytes>> {
        let from = cursor.clone().map_or(Bound::Unbounded, Bound::Excluded);
        let (mut page, mut bytes) = (Vec::new(), 0);
        for record in
            self.records().scan(&keys::table_row(partition, prefix), (from, Bound::Unbounded))
        {
            let (key, value) = record?;
            bytes += value.len() as u64;
            page.push(value);
            *cursor = Some(key.into());
            if bytes >= PAGE_BYTES || page.len() == PAGE_RECORDS {
                break;
            }
        }
        Ok(page)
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

    fn batches_from(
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
        match self.state().find_log(partition) {
            Some(log) if log.start <= position => {
                error!(
                    Damaged,
                    "the rows at position {position} of {partition:?} are missing from the store"
                )
            }
            _ => error!(Unavailable, "the rows were removed while they were being read"),
        }
    }
}
