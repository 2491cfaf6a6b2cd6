//! Where a processor would have to read its input again.
//!
//! A processor finishes with its input long before the group has committed the samples. The input
//! is held until then, because a seek discards the samples and makes them again.

use runnel_model::PartitionId;
use serde::{Deserialize, Serialize};

/// Maps a sample to the input position to replay from. That position may be too low, but is never
/// too high.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplayCheckpoint {
    /// The partition that holds the samples.
    pub(crate) samples: PartitionId,
    /// The position after the last sample.
    pub(crate) end: u64,
    /// A step at or before the first uncommitted sample, and a later one. The later step replaces
    /// the earlier once the commits have reached it.
    steps: [StepStart; 2],
}

/// The positions in the input and in the samples at which a step began.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct StepStart {
    pub(crate) input: u64,
    pub(crate) sample: u64,
}

impl ReplayCheckpoint {
    pub(crate) fn new(samples: PartitionId, step: StepStart) -> Self {
        Self { samples, end: step.sample, steps: [step; 2] }
    }

    /// Records a new step, if the commits have made the earlier of the two unnecessary.
    pub(crate) fn add(&mut self, step: StepStart, first_uncommitted: u64) {
        if first_uncommitted >= self.steps[1].sample {
            self.steps = [self.steps[1], step];
        }
    }

    /// The input position from which `sample` can be made again.
    pub(crate) fn input_position(&self, sample: u64) -> u64 {
        self.steps[usize::from(sample >= self.steps[1].sample)].input
    }
}
