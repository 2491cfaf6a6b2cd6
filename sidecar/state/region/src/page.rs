//! The limits on how much of a partition is read at once, and the decoding of such a page.

use std::ops::Range;

use arrow::array::RecordBatch;

use runnel_error::Result;
use runnel_language::{CHUNK_ROWS, Rows, watermark_time};
use runnel_model::Schema;

use crate::{batch::Batch, payload::StoredRows};

/// A page ends once it has this many uncompressed bytes.
pub(crate) const PAGE_BYTES: u64 = 1 << 20;
/// A page has at most this many batches, table rows or keys.
pub(crate) const PAGE_RECORDS: usize = 4_096;
/// A page has about this many values at most. Bytes alone are no bound, because a row gets a null
/// for every column that it was written without.
pub const PAGE_CELLS: usize = 1 << 20;
/// A stage reads a batch in chunks of this many rows.
const ROWS_PER_CHUNK: u64 = CHUNK_ROWS as u64;

/// The columns that a reader wants, and how much wider it will make the rows.
#[derive(Clone, Copy)]
pub struct RowShape<'a> {
    pub schema: &'a Schema,
    /// The values that the reader adds to each row, such as the columns of a joined table.
    pub added_cells: usize,
}

impl<'a> RowShape<'a> {
    /// The shape of a reader that adds nothing.
    pub fn of(schema: &'a Schema) -> Self {
        Self { schema, added_cells: 0 }
    }

    /// How many rows of this shape make a page.
    pub fn rows_per_page(self) -> usize {
        PAGE_CELLS.div_ceil(self.schema.columns().len() + self.added_cells)
    }

    /// Shortens `positions` to what fits in one page.
    pub fn limit(self, positions: &Range<u64>) -> Range<u64> {
        positions.start..positions.end.min(positions.start + self.rows_per_page() as u64)
    }
}

/// Part of a stored batch. Where chunks end depends on that batch alone, so rows that are read
/// again come in the same chunks, even after they have been repacked.
pub struct Chunk {
    /// The position after its last row.
    pub end: u64,
    pub rows: Rows,
    /// The same rows with the columns that they were stored with, including hidden ones.
    pub stored: RecordBatch,
    pub arrival_nanos: i64,
    /// The least event time in the whole batch.
    pub least_time: i64,
    /// Set on a batch's last chunk: the event time that the batch moves the watermark to.
    pub reaches: Option<i64>,
}

impl Batch {
    /// The least event time among its `rows`, and the time that they move the watermark to.
    fn times_of(&self, rows: &Rows) -> (i64, Option<i64>) {
        let of_row = |time: &i64| watermark_time(*time, self.arrival_nanos);
        let of_all_rows = || rows.times().iter().filter_map(of_row).max();
        let times = &self.summary.times;
        match self.is_repacked() {
            true => (rows.times().iter().copied().fold(i64::MAX, i64::min), of_all_rows()),
            false => (*times.start(), of_row(times.end()).or_else(of_all_rows)),
        }
    }

    /// The first position at or after `position` where a chunk of this batch ends.
    pub fn chunk_end(&self, position: u64) -> u64 {
        self.positions()
            .end
            .min(self.start + (position - self.start).next_multiple_of(ROWS_PER_CHUNK))
    }
}

/// Decodes consecutive batches, from the start of `positions` to the end of the chunk that holds
/// the last of them.
pub fn chunks(
    batches: &[Batch],
    payloads: Vec<StoredRows>,
    positions: &Range<u64>,
    schema: &Schema,
) -> Result<Vec<Chunk>> {
    let mut chunks = Vec::new();
    let mut next = positions.start;
    for (batch, payload) in batches.iter().zip(payloads) {
        let stored = batch.decode(&payload)?;
        let (least_time, reaches) = batch.times_of(&stored);
        while next < positions.end.min(batch.positions().end) {
            let end = batch.chunk_end(next + 1);
            let rows = batch.part(&stored, &(next..end), schema)?;
            let reaches = reaches.filter(|_| end == batch.positions().end);
            let stored = stored.batch.slice((next - batch.start) as usize, rows.count());
            let arrival_nanos = batch.arrival_nanos;
            chunks.push(Chunk { end, rows, stored, arrival_nanos, least_time, reaches });
            next = end;
        }
    }
    Ok(chunks)
}
