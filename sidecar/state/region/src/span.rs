//! Summaries of the event times of many batches, which let a reader skip them without reading each.

use serde::{Deserialize, Serialize};

use crate::batch::Batch;

const BATCHES_PER_SPAN: u16 = 128;

/// The positions and event times of consecutive batches.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Span {
    batches: u16,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) least_time: i64,
    pub(crate) greatest_time: i64,
}

impl Default for Span {
    fn default() -> Self {
        Self { batches: 0, start: u64::MAX, end: 0, least_time: i64::MAX, greatest_time: i64::MIN }
    }
}

impl Span {
    /// A block is a span of its own.
    pub(crate) fn of_block(block: &Batch) -> Self {
        let mut span = Self::default();
        span.push(block);
        span
    }

    /// Adds a batch. If that fills the span, returns it and starts an empty one.
    pub(crate) fn push(&mut self, batch: &Batch) -> Option<Self> {
        self.batches += 1;
        self.start = self.start.min(batch.start);
        self.end = batch.positions().end;
        self.least_time = self.least_time.min(*batch.summary.times.start());
        self.greatest_time = self.greatest_time.max(*batch.summary.times.end());
        (self.batches == BATCHES_PER_SPAN).then(|| std::mem::take(self))
    }
}
