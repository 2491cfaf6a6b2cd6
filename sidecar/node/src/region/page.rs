//! Pages: how much of a partition is read at once, and the rows in it.

use std::ops::Range;

use bytes::Bytes;
use runnel_language::{CHUNK_ROWS, Rows};
use runnel_model::Schema;

use super::Batch;
use crate::error::Result;

/// A page ends at whichever of these it reaches first.
pub(super) const PAGE_BYTES: u64 = 1 << 20;
pub(super) const PAGE_RECORDS: usize = 4_096;
/// Bytes alone are no bound, because rows read null in every column that they were written without.
pub(crate) const PAGE_CELLS: usize = 1 << 20;
/// A piece is the unit that a stage reads.
const PIECE_ROWS: u64 = CHUNK_ROWS as u64;
/// A row stamped further ahead of its arrival is taken for a fault of its sender's clock.
const PLAUSIBLE_LEAD_NANOS: i64 = 3_600_000_000_000;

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

    pub(crate) fn rows_per_page(self) -> usize {
        PAGE_CELLS.div_ceil(self.schema.columns().len() + self.added_cells)
    }

    /// As many of the first `positions` as a page may have.
    pub(crate) fn limit(self, positions: &Range<u64>) -> Range<u64> {
        positions.start..positions.end.min(positions.start + self.rows_per_page() as u64)
    }
}

/// Part of a stored batch. Where pieces end depends on that batch alone, so a page that is read
/// again has the same ones.
pub(crate) struct Piece {
    pub(crate) end: u64,
    pub(crate) rows: Rows,
    /// In its whole batch.
    pub(crate) least_time: i64,
    /// On a batch's last piece: the event time that the batch moves the watermark to.
    pub(crate) reaches: Option<i64>,
}

impl Batch {
    fn greatest_plausible_time(&self, rows: &Rows) -> Option<i64> {
        let is_plausible =
            |time: &i64| *time <= self.arrival_nanos.saturating_add(PLAUSIBLE_LEAD_NANOS);
        Some(*self.summary.times.end())
            .filter(is_plausible)
            .or_else(|| rows.times().iter().copied().filter(is_plausible).max())
    }

    /// The first place at or after `position` where a piece ends, or else the batch's end.
    pub(crate) fn piece_end(&self, position: u64) -> u64 {
        self.positions().end.min(self.start + (position - self.start).next_multiple_of(PIECE_ROWS))
    }
}

/// The rows of consecutive batches, from the start of `positions` to the piece in which they end.
pub(crate) fn pieces(
    batches: &[Batch],
    payloads: Vec<Bytes>,
    positions: &Range<u64>,
    schema: &Schema,
) -> Result<Vec<Piece>> {
    let (mut pieces, mut next) = (Vec::new(), positions.start);
    for (batch, payload) in batches.iter().zip(payloads) {
        let stored = batch.decode(payload)?;
        while next < positions.end.min(batch.positions().end) {
            let end = batch.piece_end(next + 1);
            let (rows, least_time) =
                (batch.part(&stored, &(next..end), schema)?, *batch.summary.times.start());
            let reaches = (end == batch.positions().end)
                .then(|| batch.greatest_plausible_time(&stored))
                .flatten();
            pieces.push(Piece { end, rows, least_time, reaches });
            next = end;
        }
    }
    Ok(pieces)
}
