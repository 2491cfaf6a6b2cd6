//! How far a partition has been repacked, and so which of its payloads are still needed.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{arrival::Arrival, log::Log};

/// Past this many separate runs of batches that were left as written, no further one is begun.
const MAX_RUNS_LEFT: usize = 32;

/// Repacking passes each batch once, in order. It moves the batch into a block, or leaves it as it
/// was written if a block would be no smaller.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Repacking {
    /// The position after the last batch that it has passed.
    pub(crate) end: u64,
    /// The uncompressed size of all batches before `end`.
    pub(crate) end_bytes: u64,
    /// When it last moved.
    pub moved_nanos: i64,
    last_passed: Option<Arrival>,
    /// The runs of passed batches that were left as written, in order.
    left: Vec<RangeInclusive<Arrival>>,
    /// The Raft entry of the last block that was trimmed.
    pub(crate) trimmed_block: Option<u64>,
}

impl Repacking {
    /// The position of the next batch to repack.
    pub fn next(&self, log: Log) -> u64 {
        self.end.max(log.start)
    }

    /// The uncompressed size of the stored batches that it has still to pass.
    pub fn pending_bytes(&self, log: Log) -> u64 {
        log.end_boundary().bytes_before.saturating_sub(self.end_bytes).min(log.bytes)
    }

    pub fn has_passed(&self, batch: Arrival) -> bool {
        Some(batch) <= self.last_passed
    }

    /// Whether a block has taken the place of the batch.
    pub(crate) fn has_replaced(&self, batch: Arrival) -> bool {
        self.has_passed(batch) && !self.left.iter().any(|run| run.contains(&batch))
    }

    /// Whether the next batches can be left as written, with this record staying small.
    pub(crate) fn may_leave_next(&self) -> bool {
        self.left.len() < MAX_RUNS_LEFT || self.has_left_last()
    }

    fn has_left_last(&self) -> bool {
        self.left.last().is_some_and(|run| Some(*run.end()) == self.last_passed)
    }

    /// Passes `batches`, which a block replaces unless they `are_left`.
    pub(crate) fn pass(&mut self, batches: RangeInclusive<Arrival>, are_left: bool, log: Log) {
        let (first, last) = batches.into_inner();
        if are_left {
            let goes_on = self.has_left_last();
            let first = self.left.pop_if(|_| goes_on).map_or(first, |run| *run.start());
            self.left.push(first..=last);
        }
        self.left.retain(|run| Some(*run.end()) > log.trimmed);
        self.last_passed = Some(last);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #[test]
        fn exactly_the_batches_in_blocks_are_replaced(wishes in vec(any::<bool>(), 0..200)) {
            let at = |entry| Arrival { entry, slot: 0 };
            let mut repacking = Repacking::default();
            let mut replaced = Vec::new();
            for (first, wants_to_leave) in (0..).step_by(2).zip(wishes) {
                let are_left = wants_to_leave && repacking.may_leave_next();
                repacking.pass(at(first)..=at(first + 1), are_left, Log::default());
                replaced.extend([!are_left; 2]);
            }
            prop_assert!(repacking.left.len() <= MAX_RUNS_LEFT);
            for (entry, is_replaced) in (0..).zip(replaced.into_iter().chain([false])) {
                prop_assert_eq!(repacking.has_replaced(at(entry)), is_replaced);
            }
        }
    }
}
