//! Reading a region's batches and tables from the store. All of it blocks.

use std::ops::{Bound, Range};

use bytes::Bytes;
use runnel_language::{Rows, decode_table_rows};
use runnel_model::{PartitionId, Schema, ipc};
use runnel_storage::{PayloadKey, codec};

use super::{Batch, Region, keys, state::Mark};
use crate::error::{Error, Result, error};

/// A page ends at whichever of these it reaches first.
const PAGE_BYTES: u64 = 1 << 20;
const PAGE_RECORDS: usize = 4_096;
/// Bytes alone are no bound, because rows read null in every column that they were written without.
pub(crate) const PAGE_CELLS: usize = 1 << 20;
const PIECE_ROWS: u64 = 2_048;

/// The columns that a reader wants, and how much wider it will make the rows.
#[derive(Clone, Copy)]
pub(crate) struct Shape<'a> {
    pub(crate) schema: &'a Schema,
    pub(crate) added_cells: usize,
}

impl<'a> Shape<'a> {
    pub(crate) fn of(schema: &'a Schema) -> Self {
        Self { schema, added_cells: 0 }
    }

    fn rows_per_page(self) -> usize {
        PAGE_CELLS.div_ceil(self.schema.columns().len() + self.added_cells)
    }
}

/// Part of a stored batch. Where pieces end depends on that batch alone, so a page that is read
/// again has the same ones.
pub(crate) struct Piece {
    pub(crate) end: u64,
    pub(crate) rows: Rows,
}

impl Region {
    /// The batch that holds `position`.
    pub(crate) fn batch_at(&self, partition: PartitionId, position: u64) -> Result<Batch> {
        let first = self.batches_from(partition, position).next().transpose()?;
        first
            .filter(|batch| batch.start <= position)
            .ok_or_else(|| self.missing(partition, position))
    }

    /// A page of the rows at `positions`, which start where a batch or a piece does.
    pub(crate) fn page(
        &self,
        partition: PartitionId,
        positions: &Range<u64>,
        shape: Shape<'_>,
    ) -> Result<Vec<Piece>> {
        let (mut page, mut next, mut bytes) = (Vec::new(), positions.start, 0);
        let last = positions.end.min(next + shape.rows_per_page() as u64);
        let mut batches = self.batches_from(partition, next);
        while next < last && bytes < PAGE_BYTES && page.len() < PAGE_RECORDS {
            let batch = batches.next().transpose()?.filter(|batch| batch.start <= next);
            let batch = batch.ok_or_else(|| self.missing(partition, next))?;
            let stored = self.decoded(partition, &batch)?;
            while next < last.min(batch.positions().end) {
                let end = batch.positions().end.min(next + PIECE_ROWS);
                page.push(Piece { end, rows: part(&stored, &batch, &(next..end), shape.schema)? });
                next = end;
            }
            bytes += batch.summary.bytes;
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

    /// The batch's rows at `positions`, with exactly the columns of `schema`.
    pub(crate) fn rows(
        &self,
        partition: PartitionId,
        batch: &Batch,
        positions: &Range<u64>,
        schema: &Schema,
    ) -> Result<Rows> {
        part(&self.decoded(partition, batch)?, batch, positions, schema)
    }

    pub(crate) fn table_row(&self, partition: PartitionId, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.records().get(&keys::table_row(partition, key))?)
    }

    /// A page of the table's rows whose keys start with `prefix`, or none after the last. `cursor`
    /// starts as none, and is moved past the page.
    pub(crate) fn table_page(
        &self,
        partition: PartitionId,
        prefix: &[u8],
        shape: Shape<'_>,
        cursor: &mut Option<Vec<u8>>,
    ) -> Result<Option<Rows>> {
        let most_rows = PAGE_RECORDS.min(shape.rows_per_page());
        let from = cursor.clone().map_or(Bound::Unbounded, Bound::Excluded);
        let (mut page, mut bytes) = (Vec::new(), 0);
        for record in
            self.records().scan(&keys::table_row(partition, prefix), (from, Bound::Unbounded))
        {
            let (key, value) = record?;
            bytes += value.len() as u64;
            page.push(value);
            *cursor = Some(key.into());
            if bytes >= PAGE_BYTES || page.len() == most_rows {
                break;
            }
        }
        if page.is_empty() {
            return Ok(None);
        }
        Ok(Some(decode_table_rows(shape.schema, &page)?.into()))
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

    fn decoded(&self, partition: PartitionId, batch: &Batch) -> Result<Rows> {
        let stored = ipc::decode(self.payload(partition, batch)?)
            .map_err(|cause| error!(Damaged, "{cause}"))?;
        Ok(Rows { batch: stored, offsets: Some(batch.offsets()) })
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

fn part(stored: &Rows, batch: &Batch, positions: &Range<u64>, schema: &Schema) -> Result<Rows> {
    let rows = stored.slice(
        (positions.start - batch.start) as usize,
        (positions.end - positions.start) as usize,
    );
    Ok(Rows { batch: schema.align(&rows.batch)?, ..rows })
}
