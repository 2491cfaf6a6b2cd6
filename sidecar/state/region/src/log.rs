//! The positions and sizes of a partition's rows. A [`Log`] describes one partition, and is not the
//! region's Raft log.
//!
//! ```text
//! 0 ── removed ──► start ── expired, but held for a reader ──► kept ── readable ──► end
//! ```
//!
//! Retention has two steps. *Expiring* moves `kept`, where queries and new readers start.
//! *Trimming* moves `start`, by removing the batches that no reader holds.

use serde::{Deserialize, Serialize};

use crate::{arrival::Arrival, batch::Batch, boundary::Boundary, span::Span};

/// What is kept in memory of one partition's batches.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Log {
    /// The position of the first stored row.
    pub start: u64,
    /// The position of the next row to be appended.
    pub end: u64,
    /// The uncompressed size of the stored batches, whether they have expired or not.
    pub bytes: u64,
    /// The compressed size of the same batches.
    pub stored_bytes: u64,
    /// The boundary before which rows have expired. It stays at 0, and so falls behind `start`, in
    /// a partition that keeps rows only for its readers.
    pub kept: Boundary,
    /// The uncompressed size of all batches that were ever appended.
    end_bytes: u64,
    /// The offset that follows the last row.
    pub end_offset: u64,
    /// The greatest event time that was ever appended.
    pub greatest_time: Option<i64>,
    pub last_arrival_nanos: i64,
    /// The last batch that was trimmed. Its payload and all earlier ones may be reclaimed.
    pub(crate) trimmed: Option<Arrival>,
    /// The batches since the last span that was stored.
    pub(crate) open_span: Span,
    /// It takes no rows of an earlier generation of its stream.
    #[serde(default)]
    pub(crate) generation: u16,
    /// It takes no integers beyond 2^53 from writers whose catalog version is below this.
    #[serde(default)]
    pub(crate) large_integers_since: u64,
}

impl Log {
    /// The mean size of the rows that were ever appended, or 0 if there were none.
    pub fn mean_row_bytes(&self) -> u64 {
        self.end_bytes / self.end.max(1)
    }

    /// The boundary after the last batch.
    pub fn end_boundary(&self) -> Boundary {
        Boundary {
            position: self.end,
            bytes_before: self.end_bytes,
            offset: self.end_offset,
            arrival_nanos: self.last_arrival_nanos,
        }
    }

    /// The first position that a query or a new reader gets.
    pub fn first_readable(&self) -> u64 {
        self.kept.position.max(self.start)
    }

    /// The number of rows that have not expired.
    pub fn kept_rows(&self) -> u64 {
        self.end - self.kept.position
    }

    /// The uncompressed size of the batches that have not expired.
    pub fn kept_bytes(&self) -> u64 {
        self.end_bytes - self.kept.bytes_before
    }

    /// The uncompressed size of the stored batches before `boundary`.
    pub fn bytes_up_to(&self, boundary: Boundary) -> u64 {
        self.bytes.saturating_sub(self.end_bytes - boundary.bytes_before)
    }

    /// Where the next batch starts. Its arrival time is never before the last batch's, even if the
    /// nodes' clocks disagree.
    pub(crate) fn next_boundary(&self, now_nanos: i64) -> Boundary {
        Boundary { arrival_nanos: now_nanos.max(self.last_arrival_nanos), ..self.end_boundary() }
    }

    /// Adds `batch`, which must start at [`Self::next_boundary`].
    pub(crate) fn push(&mut self, batch: &Batch) {
        assert_eq!(batch.start, self.end, "positions have no gaps");
        if self.kept.position == self.end {
            self.kept = batch.boundary();
        }
        self.end = batch.positions().end;
        self.end_offset = batch.end_offset();
        self.last_arrival_nanos = batch.arrival_nanos;
        self.greatest_time = Some(batch.greatest_time_so_far);
        self.bytes += batch.summary.bytes;
        self.stored_bytes += batch.summary.stored_bytes;
        self.end_bytes += batch.summary.bytes;
    }

    /// Removes a batch or a block, which must be the first.
    pub(crate) fn trim(&mut self, batch: &Batch) {
        self.trim_rows(batch);
        self.trimmed = Some(batch.block.as_ref().map_or(batch.arrival, |block| block.last_arrival));
        // A batch that was left over from an erase was never added to this.
        self.stored_bytes = self.stored_bytes.saturating_sub(batch.summary.stored_bytes);
    }

    /// Removes the rows up to the end of `batch`, but not the payload that holds them.
    pub(crate) fn trim_rows(&mut self, batch: &Batch) {
        self.start = batch.positions().end;
        self.bytes = self.bytes.min(self.end_bytes.saturating_sub(batch.end_bytes()));
    }

    /// Panics unless this is a possible successor of `earlier`. The conditions hold whatever a
    /// command says, so only a bug in this crate can fail here.
    ///
    /// Two things are not checked, because commands decide them. Inherited offsets can go back, as
    /// when a processor emits a row that it had held. And `kept` can pass `end`, if a late `Expire`
    /// meets a partition that was erased and then written again.
    pub(crate) fn assert_follows(&self, earlier: &Self) {
        assert!(self.start <= self.end, "a log starts after its end: {self:?}");
        assert!(self.bytes <= self.end_bytes, "a log holds more than was appended: {self:?}");
        let never_goes_back = self.start >= earlier.start
            && self.kept.position >= earlier.kept.position
            && self.end >= earlier.end
            && self.end_bytes >= earlier.end_bytes
            && self.greatest_time >= earlier.greatest_time
            && self.last_arrival_nanos >= earlier.last_arrival_nanos;
        assert!(never_goes_back, "a log went back from {earlier:?} to {self:?}");
    }
}
