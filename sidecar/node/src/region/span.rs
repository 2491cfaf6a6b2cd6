//! The event times of a run of batches, by which a reader of other times passes over them at once.

use std::ops::RangeInclusive;

use runnel_model::{PartitionId, time};
use runnel_storage::codec;
use serde::{Deserialize, Serialize};

use super::{Batch, RegionReplica, keys, page::PAGE_RECORDS};
use crate::error::Result;

const BATCHES_PER_SPAN: u16 = 128;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Span {
    batches: u16,
    start: u64,
    end: u64,
    least_time: i64,
    greatest_time: i64,
}

impl Default for Span {
    fn default() -> Self {
        Self { batches: 0, start: u64::MAX, end: 0, least_time: i64::MAX, greatest_time: i64::MIN }
    }
}

impl Span {
    /// If `batch` fills it, gives it up and starts the next.
    pub(super) fn push(&mut self, batch: &Batch) -> Option<Self> {
        self.batches += 1;
        (self.start, self.end) = (self.start.min(batch.start), batch.positions().end);
        self.least_time = self.least_time.min(*batch.summary.times.start());
        self.greatest_time = self.greatest_time.max(*batch.summary.times.end());
        (self.batches == BATCHES_PER_SPAN).then(|| std::mem::take(self))
    }
}

impl RegionReplica {
    /// A position before which no row from `position` on has one of these `times`. Blocks.
    pub(crate) fn pass_over(
        &self,
        partition: PartitionId,
        mut position: u64,
        times: &RangeInclusive<i64>,
    ) -> Result<u64> {
        let first = (position + 1).to_be_bytes().to_vec();
        for record in self.records().scan(&keys::spans(partition), first..).take(PAGE_RECORDS) {
            let Span { start, end, least_time, greatest_time, .. } = codec::decode(&record?.1)?;
            // A span that has just been trimmed says nothing of its rows, which are lost and not passed.
            if start > position || time::overlap(&(least_time..=greatest_time), times) {
                break;
            }
            position = end;
        }
        Ok(position)
    }
}
