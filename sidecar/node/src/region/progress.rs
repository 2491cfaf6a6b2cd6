use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::{Commit, Log, Reads, Step};

/// How far one reader has come in one partition.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Neighbours merge, so this grows with the number of holes and not with the rows.
    done: RangeSet<u64>,
    /// Where a snapshot ends.
    end: Option<u64>,
    /// Rows that a subscription was given and committed, or that a stage took in.
    pub(crate) rows_read: u64,
    pub(crate) rows_out: u64,
    pub(crate) failed_rows: u64,
    pub(crate) last_error: Option<String>,
    pub(crate) last_commit_nanos: Option<i64>,
}

impl Progress {
    pub(super) fn starting(reads: Reads, log: Log) -> Self {
        let (first, end) = match reads {
            Reads::Past { from } => (from, Some(log.end)),
            Reads::Future => (log.end, None),
        };
        let mut progress = Self { end, ..Self::default() };
        progress.finish(0..first);
        progress
    }

    /// The positions of `log` that are still to be read, in order.
    pub(crate) fn pending(&self, log: Log) -> Vec<Range<u64>> {
        self.undone(&(log.start..self.end.unwrap_or(log.end)))
    }

    pub(crate) fn lag_rows(&self, log: Log) -> u64 {
        count(&self.pending(log))
    }

    /// Counts each row once, however often it is committed.
    pub(super) fn commit(&mut self, commit: &Commit, log: Log, now_nanos: i64) {
        // A receipt has been in a client's hands, so it cannot be trusted to lie within the log.
        let positions = commit.positions.start..commit.positions.end.min(log.end);
        for run in &commit.delivered {
            let run = run.start.max(positions.start)..run.end.min(positions.end);
            self.rows_read += count(&self.undone(&run));
            self.finish(run);
            self.last_commit_nanos = Some(now_nanos);
        }
        self.finish(positions);
    }

    pub(super) fn step(&mut self, step: &Step) {
        self.finish(step.positions.clone());
        self.rows_read += step.positions.end - step.positions.start;
        self.rows_out += step.rows_out;
        self.failed_rows += step.failed_rows;
        self.last_error = step.last_error.clone().or(self.last_error.take());
    }

    fn undone(&self, positions: &Range<u64>) -> Vec<Range<u64>> {
        if positions.is_empty() { Vec::new() } else { self.done.gaps(positions).collect() }
    }

    fn finish(&mut self, positions: Range<u64>) {
        if !positions.is_empty() {
            self.done.insert(positions);
        }
    }
}

fn count(runs: &[Range<u64>]) -> u64 {
    runs.iter().map(|run| run.end - run.start).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use runnel_model::{Id, PartitionId};

    use super::*;

    proptest! {
        #[test]
        fn any_commits_leave_exactly_the_other_rows_pending(
            commits in prop::collection::vec((0..70_u64, 0..70_u64), 0..12),
        ) {
            let log = Log { end: 60, ..Log::default() };
            let mut progress = Progress::default();
            for &(start, end) in &commits {
                let (reader, partition) = (Id(1), PartitionId::new(Id(2), 0));
                let delivered = std::iter::repeat_n(start..end, 2).collect();
                progress.commit(&Commit { reader, partition, positions: start..end, delivered }, log, 0);
            }
            let is_left = |row: &u64| commits.iter().all(|&(start, end)| !(start..end).contains(row));
            let left: Vec<u64> = (0..60).filter(is_left).collect();
            prop_assert_eq!(progress.rows_read, 60 - left.len() as u64);
            prop_assert_eq!(progress.pending(log).into_iter().flatten().collect::<Vec<_>>(), left);
        }
    }
}
