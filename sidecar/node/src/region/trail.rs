//! A processor is done with its input long before the group is done with the samples. Until then the
//! input is still held for the group, since a seek discards the samples and makes them again.

use runnel_model::PartitionId;
use serde::{Deserialize, Serialize};

/// Tells which input lies behind a sample, or errs on the early side.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Trail {
    pub(super) samples: PartitionId,
    /// The position after the last sample.
    pub(super) end: u64,
    /// A step at or before the first sample that is not committed, and one that is to take its place.
    steps: [Start; 2],
}

/// Where a step began.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Start {
    pub(super) input: u64,
    pub(super) sample: u64,
}

impl Trail {
    pub(super) fn new(samples: PartitionId, step: Start) -> Self {
        Self { samples, end: step.sample, steps: [step; 2] }
    }

    pub(super) fn add(&mut self, step: Start, first_uncommitted: u64) {
        if first_uncommitted >= self.steps[1].sample {
            self.steps = [self.steps[1], step];
        }
    }

    pub(super) fn input_behind(&self, sample: u64) -> u64 {
        self.steps[usize::from(sample >= self.steps[1].sample)].input
    }
}
