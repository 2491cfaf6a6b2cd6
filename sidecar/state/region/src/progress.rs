//! A reader's progress in a partition, and how markers, commits and steps move it.

use std::{cmp::Ordering, ops::Range};

use rangemap::{RangeMap, RangeSet};
use runnel_catalog::Epoch;
use runnel_language::SkippedRows;
use serde::{Deserialize, Serialize};

use crate::{
    command::{Commit, FailedDeliveries, Marker, Reads, Rejection, SampleStep, Step},
    log::Log,
    replay::ReplayCheckpoint,
    sampling::Sampling,
};

/// How far one reader has come in one partition.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The finished positions. Adjacent ranges merge, so the size grows with the number of holes
    /// and not with the number of rows.
    done: RangeSet<u64>,
    /// The first position that a seek may go to.
    first: u64,
    /// For a snapshot or a table's copy: the position at which the reader stops.
    end: Option<u64>,
    /// The epoch of the reader's last marker.
    pub epoch: Epoch,
    pub sampling: Sampling,
    /// Set once a processor has read this partition in the current epoch.
    pub(crate) checkpoint: Option<ReplayCheckpoint>,
    /// The number of lost rows that are no longer among the [`Self::gaps`], because the reader has
    /// committed their gap or a seek has passed it.
    pub settled_lost_rows: u64,
    /// Rows that the group's user was not allowed to read.
    pub skipped_rows: u64,
    /// Rows that a subscription received and committed, or that a stage read.
    pub rows_read: u64,
    /// Rows that a stage wrote.
    pub rows_out: u64,
    /// Rows that a stage left out, because they were late or an expression failed on them.
    pub skipped: SkippedRows,
    /// The number of a stage's last step.
    pub steps: u64,
    /// The greatest event time in the batches that a stage has read to their end.
    pub greatest_time: Option<i64>,
    /// When a consumer last committed rows that it had received.
    pub last_commit_nanos: Option<i64>,
    /// Rows that a subscription gave up on, and moved to `_rejected`.
    #[serde(default)]
    pub rejected_rows: u64,
    /// For unfinished rows: how many of their deliveries have ended without a commit.
    #[serde(default)]
    pub failed_deliveries: RangeMap<u64, u32>,
    /// The finished positions that were skipped, and would be delivered after a grant.
    #[serde(default)]
    skipped_runs: RangeSet<u64>,
}

impl Progress {
    /// The progress that `marker` sets. `earlier` is the reader's progress in its previous epoch.
    pub(crate) fn at_marker(earlier: Option<Self>, marker: &Marker, log: Log) -> Self {
        let oldest = log.first_readable();
        let (first, next, end) = match marker.reads {
            Reads::Whole => (0, 0, None),
            Reads::Kept => (0, oldest, None),
            Reads::Past => (0, oldest, Some(log.end)),
            Reads::Future => (log.end, log.end, None),
            Reads::Copy { from } => (from, from, Some(log.end)),
            Reads::From(first) => (first, first, None),
        };
        let mut progress = match earlier {
            Some(earlier) if !matches!(marker.reads, Reads::Copy { .. }) => earlier,
            earlier => {
                let mut progress = Self { first, end, ..earlier.unwrap_or_default() };
                progress.skipped_runs.clear();
                progress.finish(0..next);
                progress
            }
        };
        if let Some(position) = marker.seek {
            progress.seek(position, log);
        }
        progress.failed_deliveries.clear();
        let sampling = Sampling { number: progress.sampling.number + 1, ..Sampling::default() };
        Self { epoch: marker.epoch, sampling, checkpoint: None, ..progress }
    }

    /// Moves the reader to `position`, or to the nearest one that it may read. Expired rows that
    /// are still held for this reader count as readable. A seek to the oldest row keeps the gaps
    /// before that row, so that they are still reported.
    fn seek(&mut self, position: u64, log: Log) {
        let oldest = log.kept.position.min(self.first_pending(log)).max(log.start).max(self.first);
        let gaps = self.gaps(log);
        self.done.clear();
        self.skipped_runs.clear();
        self.finish(0..position.max(oldest).min(self.end.unwrap_or(log.end)));
        match position <= log.start {
            true => gaps.into_iter().for_each(|gap| self.done.remove(gap)),
            false => self.settled_lost_rows += count_rows(&gaps),
        }
    }

    /// The same progress, of a reader that stops at `end`.
    pub(crate) fn ending_at(&self, end: u64) -> Self {
        Self { end: Some(self.end.map_or(end, |own| own.min(end))), ..self.clone() }
    }

    /// `Less` while rows before `position` are still to be read, and then `Greater` once the row there is finished.
    pub fn compare_to(&self, position: u64, log: Log) -> Ordering {
        match self.done.gaps(&self.readable(log)).next() {
            Some(pending) if pending.start < position => Ordering::Less,
            _ if self.done.contains(&position) => Ordering::Greater,
            _ => Ordering::Equal,
        }
    }

    /// Makes the rows from `position` on count as unread again.
    pub(crate) fn reopen(&mut self, position: u64) {
        self.done.remove(position..u64::MAX);
        self.skipped_runs.remove(position..u64::MAX);
    }

    /// Adds the counters of a progress that is about to be removed.
    pub(crate) fn absorb(&mut self, other: &Self) {
        self.rows_read += other.rows_read;
        self.settled_lost_rows += other.settled_lost_rows;
        self.skipped_rows += other.skipped_rows;
        self.rejected_rows += other.rejected_rows;
        self.last_commit_nanos = self.last_commit_nanos.max(other.last_commit_nanos);
    }

    /// The first position before `end` that is not finished.
    pub(crate) fn first_unfinished(&self, end: u64) -> Option<u64> {
        self.unfinished(&(0..end)).first().map(|run| run.start)
    }

    /// The positions that were trimmed before they were read. They are computed from the log's
    /// start rather than recorded, so no loss can go uncounted.
    pub fn gaps(&self, log: Log) -> Vec<Range<u64>> {
        self.unfinished(&(0..log.start.min(self.end.unwrap_or(u64::MAX))))
    }

    /// The positions of `log` that are still to be read, in order.
    pub fn pending(&self, log: Log) -> Vec<Range<u64>> {
        self.unfinished(&self.readable(log))
    }

    /// How many of the rows that a stage has read lie before `position`.
    pub fn rows_read_before(&self, position: u64) -> u64 {
        let later = self.done.iter().map(|run| run.end.saturating_sub(run.start.max(position)));
        self.rows_read.saturating_sub(later.sum())
    }

    /// The first position that is still to be read, or the end of `log` if there is none.
    pub fn first_pending(&self, log: Log) -> u64 {
        self.done.gaps(&self.readable(log)).next().map_or(log.end, |run| run.start)
    }

    /// The number of rows that are still to be read.
    pub fn lag_rows(&self, log: Log) -> u64 {
        self.done.gaps(&self.readable(log)).map(|run| run.end - run.start).sum()
    }

    /// Finishes the commit's positions. Each row is counted once, however often it is committed.
    pub(crate) fn commit(&mut self, commit: &Commit, log: Log, now_nanos: i64) {
        if commit.epoch < self.epoch {
            return;
        }
        // The positions come from a client's receipt, so they may lie outside the log.
        self.rows_read += self.finish_before(log.end, &commit.delivered);
        self.settled_lost_rows += self.finish_before(log.start, &commit.lost);
        commit.skipped.iter().for_each(|run| self.skip(run, log));
        commit.regained.iter().for_each(|run| self.regain(run, log));
        self.finish_before(log.end, &commit.passed);
        if !commit.delivered.is_empty() {
            self.last_commit_nanos = Some(now_nanos);
        }
    }

    /// The skipped positions that can still be read.
    pub fn skipped_runs(&self, log: Log) -> Vec<Range<u64>> {
        let runs = self.skipped_runs.iter().map(|run| run.start.max(log.first_readable())..run.end);
        runs.filter(|run| !run.is_empty()).collect()
    }

    fn skip(&mut self, run: &Range<u64>, log: Log) {
        for run in self.unfinished(&(run.start..run.end.min(log.end))) {
            self.skipped_rows += run.end - run.start;
            self.skipped_runs.insert(run.clone());
            self.finish(run);
        }
    }

    fn regain(&mut self, run: &Range<u64>, log: Log) {
        for skipped in self.skipped_runs(log) {
            let run = run.start.max(skipped.start)..run.end.min(skipped.end);
            if !run.is_empty() {
                self.skipped_rows -= run.end - run.start;
                self.skipped_runs.remove(run.clone());
                self.done.remove(run);
            }
        }
    }

    /// Finishes the rejection's positions. Returns false, and changes nothing, if it is stale.
    pub(crate) fn reject(&mut self, rejection: &Rejection, log: Log, now_nanos: i64) -> bool {
        let Rejection { commit, positions, .. } = rejection;
        if commit.epoch < self.epoch || positions.iter().any(|run| self.done.overlaps(run)) {
            return false;
        }
        self.rejected_rows += self.finish_before(log.end, positions);
        self.commit(commit, log, now_nanos);
        true
    }

    pub(crate) fn count_failures(&mut self, failed: &FailedDeliveries, log: Log) {
        if failed.epoch < self.epoch {
            return;
        }
        for (run, count) in &failed.counts {
            for run in self.unfinished(&(run.start..run.end.min(log.end))) {
                let known = self.failed_deliveries.overlapping(&run);
                let higher: Vec<_> = known
                    .filter(|(_, known)| *known > count)
                    .map(|(run, known)| (run.clone(), *known))
                    .collect();
                self.failed_deliveries.insert(run, *count);
                self.failed_deliveries.extend(higher);
            }
        }
    }

    pub(crate) fn sample(&mut self, step: &SampleStep) {
        self.rejected_rows += step.rejected_rows;
        self.finish(step.positions.clone());
        self.sampling = step.sampling.clone();
    }

    pub(crate) fn step(&mut self, step: &Step) {
        self.finish(step.positions.clone());
        self.rows_read += step.positions.end - step.positions.start;
        self.rows_out += step.rows_out;
        self.skipped.add(&step.skipped);
        self.steps = step.number;
        self.greatest_time = step.greatest_time;
    }

    /// Panics unless this can replace `earlier`. A stale command is recognised by these numbers, so
    /// one that went back would let a command apply twice. Commands are checked against them before
    /// they apply, so only a bug in this crate can fail here.
    pub(crate) fn assert_follows(&self, earlier: &Self) {
        assert!(self.epoch >= earlier.epoch, "a reader's epoch went back");
        assert!(self.steps >= earlier.steps, "a stage's step number went back");
        assert!(
            self.sampling.number >= earlier.sampling.number,
            "a processor's step number went back"
        );
    }

    /// The positions of `log` that the reader gets, whether or not it has finished them.
    fn readable(&self, log: Log) -> Range<u64> {
        log.start..self.end.unwrap_or(log.end).max(log.start)
    }

    fn unfinished(&self, positions: &Range<u64>) -> Vec<Range<u64>> {
        if positions.is_empty() { Vec::new() } else { self.done.gaps(positions).collect() }
    }

    /// Finishes the parts of `runs` before `end`, and returns how many rows were not finished yet.
    fn finish_before(&mut self, end: u64, runs: &[Range<u64>]) -> u64 {
        let finish = |run: &Range<u64>| {
            let run = run.start..run.end.min(end);
            let rows = count_rows(&self.unfinished(&run));
            self.finish(run);
            rows
        };
        runs.iter().map(finish).sum()
    }

    fn finish(&mut self, positions: Range<u64>) {
        if !positions.is_empty() {
            self.failed_deliveries.remove(positions.clone());
            self.done.insert(positions);
        }
    }
}

/// The number of positions in `runs`, which must not overlap.
pub fn count_rows(runs: &[Range<u64>]) -> u64 {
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
        Commit::empty(Id(1), PartitionId::new(Id(2), 0), None)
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
    fn a_seek_keeps_held_rows_and_gaps_and_ignores_earlier_commits() {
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
        let mut progress = Progress::default();
        let log = log(0, 0, 100_000);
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
