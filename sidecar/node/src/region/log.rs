//! The extent of a partition.
//!
//! ```text
//! 0 ── removed ──► start ── expired, but held for a reader ──► kept ── readable ──► end
//! ```

use serde::{Deserialize, Serialize};

use super::{
    batch::{Arrival, Batch},
    span::Span,
};

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Log {
    pub(crate) start: u64,
    pub(crate) end: u64,
    /// Of all that is stored, whether expired or not.
    pub(crate) bytes: u64,
    /// The same, once compressed.
    pub(crate) stored_bytes: u64,
    /// It stays at 0 in a partition that keeps rows only for its readers.
    pub(crate) kept: Boundary,
    /// Of all that was ever appended.
    end_bytes: u64,
    /// The offset after the last row's.
    pub(crate) end_offset: u64,
    /// Of all that was ever appended.
    pub(super) greatest_time: Option<i64>,
    pub(crate) last_arrival_nanos: i64,
    /// The last batch that was trimmed. Its payload, and every earlier one, is dead.
    pub(super) trimmed: Option<Arrival>,
    /// The batches since the last span that was stored.
    pub(super) open_span: Span,
}

/// A place between two batches. All its figures rise along a partition.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Boundary {
    pub(crate) position: u64,
    pub(crate) bytes_before: u64,
    /// The offset after that of the row before it.
    pub(crate) offset: u64,
    /// No row after it arrived earlier.
    pub(crate) arrival_nanos: i64,
}

impl Log {
    pub(crate) fn end_boundary(&self) -> Boundary {
        Boundary {
            position: self.end,
            bytes_before: self.end_bytes,
            offset: self.end_offset,
            arrival_nanos: self.last_arrival_nanos,
        }
    }

    /// The first position that a query or a new reader gets.
    pub(crate) fn first_readable(&self) -> u64 {
        self.kept.position.max(self.start)
    }

    pub(crate) fn kept_rows(&self) -> u64 {
        self.end - self.kept.position
    }

    pub(crate) fn kept_bytes(&self) -> u64 {
        self.end_bytes - self.kept.bytes_before
    }

    /// Of the stored batches that lie before `boundary`.
    pub(crate) fn bytes_up_to(&self, boundary: Boundary) -> u64 {
        self.bytes.saturating_sub(self.end_bytes - boundary.bytes_before)
    }

    /// Where the next batch starts. The nodes' clocks may disagree, but arrivals never go back.
    pub(super) fn next_boundary(&self, now_nanos: i64) -> Boundary {
        Boundary { arrival_nanos: now_nanos.max(self.last_arrival_nanos), ..self.end_boundary() }
    }

    pub(super) fn push(&mut self, batch: &Batch) {
        if self.kept.position == self.end {
            self.kept = batch.boundary();
        }
        (self.end, self.last_arrival_nanos) = (batch.positions().end, batch.arrival_nanos);
        (self.end_offset, self.greatest_time) =
            (batch.end_offset(), Some(batch.greatest_time_so_far));
        self.bytes += batch.summary.bytes;
        self.stored_bytes += batch.summary.stored_bytes;
        self.end_bytes += batch.summary.bytes;
    }

    /// `batch` must be its first.
    pub(super) fn trim(&mut self, batch: &Batch) {
        (self.start, self.trimmed) = (batch.positions().end, Some(batch.arrival));
        self.bytes -= batch.summary.bytes;
        self.stored_bytes -= batch.summary.stored_bytes;
    }
}
