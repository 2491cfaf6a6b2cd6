//! How many deliveries of each row have ended without a commit, and how long the next must wait.
//!
//! The counts are for rows and not for messages, because a later message may hold other rows. The
//! regions store them, so that a new coordinator goes on counting.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    time::Duration,
};

use itertools::Itertools;
use rangemap::RangeMap;
use runnel_model::PartitionId;

/// The wait after a message's first failure. Each further failure doubles it.
pub const FIRST_BACKOFF: Duration = Duration::from_millis(100);
pub const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// Runs of rows, each with its number of failures.
pub type Counts = Vec<(Range<u64>, u32)>;

/// The wait after a message has failed this many times.
pub fn backoff(failures: u32) -> Duration {
    let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
    FIRST_BACKOFF.saturating_mul(factor).min(MAX_BACKOFF)
}

/// The failures of one subscription's uncommitted rows, in one epoch.
#[derive(Default)]
pub struct Failures {
    by_partition: HashMap<PartitionId, RangeMap<u64, u32>>,
    /// The partitions whose stored counts are included. The others have only this term's.
    loaded: HashSet<PartitionId>,
    unsaved: HashSet<PartitionId>,
}

impl Failures {
    pub fn is_loaded(&self, partition: PartitionId) -> bool {
        self.loaded.contains(&partition)
    }

    pub fn has_any(&self, partition: PartitionId) -> bool {
        self.by_partition.contains_key(&partition)
    }

    /// Adds the counts that earlier coordinators have stored, unless that has been done.
    pub fn load(&mut self, partition: PartitionId, stored: Counts) {
        if self.loaded.insert(partition) {
            stored.into_iter().for_each(|(run, count)| drop(self.add(partition, &run, count)));
        }
    }

    /// Divides `run` by its rows' counts, in order. A row that has never failed has 0.
    pub fn of(&self, partition: PartitionId, run: &Range<u64>) -> Counts {
        let Some(counts) = self.by_partition.get(&partition) else { return vec![(run.clone(), 0)] };
        let failed = counts
            .overlapping(run)
            .map(|(known, count)| (known.start.max(run.start)..known.end.min(run.end), *count));
        let others = counts.gaps(run).map(|gap| (gap, 0));
        failed.merge_by(others, |one, other| one.0.start < other.0.start).collect()
    }

    /// Counts one failure of these rows, and returns their new counts.
    pub fn record(&mut self, partition: PartitionId, run: &Range<u64>) -> Counts {
        self.unsaved.insert(partition);
        self.add(partition, run, 1)
    }

    pub fn forget(&mut self, partition: PartitionId, runs: impl Iterator<Item = Range<u64>>) {
        let Some(counts) = self.by_partition.get_mut(&partition) else { return };
        runs.for_each(|run| counts.remove(run));
        if counts.is_empty() {
            self.by_partition.remove(&partition);
        }
    }

    /// The counts of each partition that has changed since the last call. A partition waits until
    /// it is loaded, or its failures would be added to themselves then.
    pub fn take_unsaved(&mut self) -> Vec<(PartitionId, Counts)> {
        let ready = self.unsaved.extract_if(|partition| self.loaded.contains(partition));
        let with_counts = |partition| {
            Some((partition, self.by_partition.get(&partition)?.clone().into_iter().collect()))
        };
        ready.filter_map(with_counts).collect()
    }

    fn add(&mut self, partition: PartitionId, run: &Range<u64>, failures: u32) -> Counts {
        let mut counts = self.of(partition, run);
        counts.iter_mut().for_each(|(_, count)| *count = count.saturating_add(failures));
        self.by_partition.entry(partition).or_default().extend(counts.clone());
        counts
    }
}
