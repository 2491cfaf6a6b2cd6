use std::ops::Range;

use bytes::Bytes;
use rangemap::RangeSet;
use runnel_language::Tally;
use serde::{Deserialize, Serialize};

use super::{Commit, Log, Marker, Reads, SampleStep, Step, trail::Trail};
use crate::catalog::Epoch;

/// How far one reader has come in one partition.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Neighbours merge, so this grows with the number of holes and not with the rows.
    done: RangeSet<u64>,
    /// No seek goes before this.
    first: u64,
    /// Where a snapshot ends.
    end: Option<u64>,
    pub(crate) epoch: Epoch,
    pub(crate) sampling: Sampling,
    pub(super) trail: Option<Trail>,
    /// Lost rows that are no longer among the [`Self::gaps`].
    pub(crate) settled_lost_rows: u64,
    pub(crate) skipped_rows: u64,
    /// Rows that a subscription was given and committed, or that a stage took in.
    pub(crate) rows_read: u64,
    pub(crate) rows_out: u64,
    pub(crate) tally: Tally,
    pub(crate) steps: u64,
    /// Of the batches that a stage has read to their end.
    pub(crate) greatest_time: Option<i64>,
    pub(crate) last_commit_nanos: Option<i64>,
}

/// How far a subscription's processor has come, beside its position.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Sampling {
    /// Rises with each step and each seek.
    pub(crate) number: u64,
    /// The rows that wait for a later one of their device.
    pub(crate) held_rows: u64,
    /// At a snapshot's end: the last device whose held row has been let go.
    pub(crate) last_released: Option<Bytes>,
}

impl Sampling {
    /// Whether the processor has work when no rows are pending. On a live topic, held rows wait on.
    pub(crate) fn must_release(&self, is_snapshot: bool) -> bool {
        is_snapshot && self.held_rows > 0
    }
}

impl Progress {
    /// `earlier` is that of an epoch that is over.
    pub(super) fn at_marker(earlier: Option<Self>, marker: &Marker, log: Log) -> Self {
        let oldest = log.first_readable();
        let (first, next, end) = match marker.reads {
            Reads::Whole => (0, 0, None),
            Reads::Kept => (0, oldest, None),
            Reads::Past => (0, oldest, Some(log.end)),
            Reads::Future => (log.end, log.end, None),
            Reads::Copy { from } => (from, from, Some(log.end)),
        };
        let mut progress = match earlier {
            Some(earlier) if !matches!(marker.reads, Reads::Copy { .. }) => earlier,
            earlier => {
                let mut progress = Self { first, end, ..earlier.unwrap_or_default() };
                progress.finish(0..next);
                progress
            }
        };
        if let Some(position) = marker.seek {
            progress.seek(position, log);
        }
        let sampling = Sampling { number: progress.sampling.number + 1, ..Sampling::default() };
        Self { epoch: marker.epoch, sampling, trail: None, ..progress }
    }

    /// The expired rows that are held for this reader stay within its reach, and a seek to the
    /// oldest row leaves the gaps before it to be reported.
    fn seek(&mut self, position: u64, log: Log) {
        let oldest = log.kept.position.min(self.first_pending(log)).max(log.start).max(self.first);
        let gaps = self.gaps(log);
        self.done.clear();
        self.finish(0..position.max(oldest).min(self.end.unwrap_or(log.end)));
        match position <= log.start {
            true => gaps.into_iter().for_each(|gap| self.done.remove(gap)),
            false => self.settled_lost_rows += count_rows(&gaps),
        }
    }

    /// Makes the rows from `position` on count as unread again.
    pub(super) fn reopen(&mut self, position: u64) {
        self.done.remove(position..u64::MAX);
    }

    /// Takes over the figures of a record that is about to go.
    pub(super) fn absorb(&mut self, other: &Self) {
        self.rows_read += other.rows_read;
        self.settled_lost_rows += other.settled_lost_rows;
        self.skipped_rows += other.skipped_rows;
        self.last_commit_nanos = self.last_commit_nanos.max(other.last_commit_nanos);
    }

    pub(super) fn first_undone(&self, end: u64) -> Option<u64> {
        self.undone(&(0..end)).first().map(|run| run.start)
    }

    /// The positions that were removed before they were read.
    pub(crate) fn gaps(&self, log: Log) -> Vec<Range<u64>> {
        self.undone(&(0..log.start.min(self.end.unwrap_or(u64::MAX))))
    }

    /// The positions of `log` that are still to be read, in order.
    pub(crate) fn pending(&self, log: Log) -> Vec<Range<u64>> {
        self.undone(&(log.start..self.end.unwrap_or(log.end)))
    }

    /// The end of `log` if nothing is pending.
    pub(crate) fn first_pending(&self, log: Log) -> u64 {
        self.pending(log).first().map_or(log.end, |run| run.start)
    }

    pub(crate) fn lag_rows(&self, log: Log) -> u64 {
        count_rows(&self.pending(log))
    }

    /// Counts each row once, however often it is committed.
    pub(super) fn commit(&mut self, commit: &Commit, log: Log, now_nanos: i64) {
        if commit.epoch < self.epoch {
            return;
        }
        // A receipt has been in a client's hands, so it cannot be trusted to lie within the log.
        self.rows_read += self.finish_before(log.end, &commit.delivered);
        self.settled_lost_rows += self.finish_before(log.start, &commit.lost);
        self.skipped_rows += self.finish_before(log.end, &commit.skipped);
        self.finish_before(log.end, &commit.passed);
        if !commit.delivered.is_empty() {
            self.last_commit_nanos = Some(now_nanos);
        }
    }

    pub(super) fn sample(&mut self, step: &SampleStep) {
        self.finish(step.positions.clone());
        self.sampling = step.sampling.clone();
    }

    pub(super) fn step(&mut self, step: &Step) {
        self.finish(step.positions.clone());
        self.rows_read += step.positions.end - step.positions.start;
        self.rows_out += step.rows_out;
        self.tally.add(&step.tally);
        (self.steps, self.greatest_time) = (step.number, step.greatest_time);
    }

    fn undone(&self, positions: &Range<u64>) -> Vec<Range<u64>> {
        if positions.is_empty() { Vec::new() } else { self.done.gaps(positions).collect() }
    }

    /// Returns the number of rows that were not done already.
    fn finish_before(&mut self, end: u64, runs: &[Range<u64>]) -> u64 {
        let finish = |run: &Range<u64>| {
            let run = run.start..run.end.min(end);
            let rows = count_rows(&self.undone(&run));
            self.finish(run);
            rows
        };
        runs.iter().map(finish).sum()
    }

    fn finish(&mut self, positions: Range<u64>) {
        if !positions.is_empty() {
            self.done.insert(positions);
        }
    }
}

pub(crate) fn count_rows(runs: &[Range<u64>]) -> u64 {
    runs.iter().map(|run| run.end - run.start).sum()
}

#[cfg(test)]
mod tests {
    use std::iter;

    use proptest::prelude::*;
    use runnel_model::{Id, PartitionId};

    use super::*;

    fn log(start: u64, kept: u64, end: u64) -> Log {
        let mut log = Log::default();
        (log.start, log.kept.position, log.end) = (start, kept, end);
        log
    }

    fn nothing() -> Commit {
        Commit::of_nothing(Id(1), PartitionId::new(Id(2), 0), None)
    }

    fn marker(reads: Reads, seek: Option<u64>) -> Marker {
        let Commit { reader, partition, .. } = nothing();
        Marker { reader, partition, epoch: seek.map(|_| Id(9)), reads, seek }
    }

    fn rows(runs: Vec<Range<u64>>) -> Vec<u64> {
        runs.into_iter().flatten().collect()
    }

    #[test]
    fn rows_that_expired_before_a_reader_began_are_neither_pending_nor_lost() {
        let progress = Progress::at_marker(None, &marker(Reads::Kept, None), log(2, 4, 8));
        assert_eq!(rows(progress.pending(log(2, 4, 8))), [4, 5, 6, 7]);
        assert_eq!(rows(progress.gaps(log(6, 6, 8))), [4, 5]);
    }

    #[test]
    fn a_seek_keeps_held_rows_and_gaps_and_shuts_out_earlier_commits() {
        let log = log(2, 4, 6);
        let mut progress = Progress::at_marker(None, &marker(Reads::Whole, Some(0)), log);
        progress.commit(&Commit { delivered: vec![2..3, 4..6], ..nothing() }, log, 0);
        assert_eq!(rows(progress.pending(log)), [2, 3, 4, 5]);
        assert_eq!(rows(progress.gaps(log)), [0, 1]);

        let progress = Progress::at_marker(Some(progress), &marker(Reads::Whole, Some(5)), log);
        assert_eq!((progress.settled_lost_rows, progress.gaps(log)), (2, Vec::new()));
    }

    #[test]
    fn one_row_that_is_never_committed_keeps_the_record_small() {
        let (mut progress, log) = (Progress::default(), log(0, 0, 100_000));
        for row in 1..100_000 {
            progress.commit(
                &Commit { delivered: iter::once(row..row + 1).collect(), ..nothing() },
                log,
                0,
            );
        }
        assert_eq!((progress.done.len(), rows(progress.pending(log))), (1, vec![0]));
    }

    proptest! {
        #[test]
        fn any_commits_leave_exactly_the_other_rows_pending(
            commits in prop::collection::vec((0..70_u64, 0..70_u64), 0..12),
        ) {
            let log = log(0, 0, 60);
            let mut progress = Progress::default();
            for &(start, end) in &commits {

                let delivered = iter::repeat_n(start..end, 2).collect();
                progress.commit(&Commit { delivered, ..nothing() }, log, 0);
            }
            let is_left = |row: &u64| commits.iter().all(|&(start, end)| !(start..end).contains(row));
            let left: Vec<u64> = (0..60).filter(is_left).collect();
            prop_assert_eq!(progress.rows_read, 60 - left.len() as u64);
            prop_assert_eq!(progress.pending(log).into_iter().flatten().collect::<Vec<_>>(), left);
        }
    }
}
