//! Which rows of a subscription are leased to which member. Leases are kept in memory only: a new
//! coordinator rebuilds them from the receipts that the members send when they rejoin.
//!
//! A *run* is a range of consecutive positions in one partition.

use std::{collections::HashMap, ops::Range};

use itertools::Itertools;
use rangemap::{RangeMap, RangeSet};
use runnel_catalog::Epoch;
use runnel_env::Instant;
use runnel_model::{Id, PartitionId};
use runnel_region::Commit;
use uuid::Uuid;

use crate::failures::{FIRST_BACKOFF, Failures, backoff};

/// The value of `Poll::number` for a poll that its consumer did not number. A retry of such a poll
/// cannot be told from a new one.
pub const UNNUMBERED_POLL: u64 = 0;

/// Keeps a run of rows from being delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lease {
    state: LeaseState,
    until: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum LeaseState {
    /// The member `instance` got the rows from its poll numbered `poll`. With `is_gap`, it got only
    /// the notice that they are lost.
    Held { instance: Uuid, poll: u64, is_gap: bool },
    /// A delivery of the rows has failed, and they wait for the backoff to end. Nacked rows also
    /// wait until newer rows have had a chance to go first, however long that takes. `has_yielded`
    /// records the latter. Otherwise a slow consumer would get the same rows from every poll.
    BackingOff { last_holder: Uuid, is_nacked: bool, has_yielded: bool },
}

impl Lease {
    /// A lease to the member with this instance id.
    pub fn held(instance: Uuid, poll: u64, is_gap: bool, until: Instant) -> Self {
        Self { state: LeaseState::Held { instance, poll, is_gap }, until }
    }

    /// Whether `member` has the rows: it holds them, or has kept them past their time and no other
    /// member has been given them since.
    fn is_with(&self, member: Uuid) -> bool {
        match self.state {
            LeaseState::Held { instance, .. } => instance == member,
            LeaseState::BackingOff { last_holder, is_nacked, .. } => {
                last_holder == member && !is_nacked
            }
        }
    }

    fn holder(&self) -> Option<Uuid> {
        match self.state {
            LeaseState::Held { instance, .. } => Some(instance),
            LeaseState::BackingOff { .. } => None,
        }
    }

    fn is_gap(&self) -> bool {
        matches!(self.state, LeaseState::Held { is_gap: true, .. })
    }
}

/// The leases of one subscription, in its latest epoch.
#[derive(Default)]
pub struct Leases {
    epoch: Epoch,
    by_partition: HashMap<PartitionId, RangeMap<u64, Lease>>,
    /// Delivering a row before this position counts as a redelivery.
    delivered_end: HashMap<PartitionId, u64>,
    redelivered_rows: u64,
    version: u64,
    pub failures: Failures,
}

impl Leases {
    /// Rises whenever a lease ends or is nacked, which may give a waiting poll something.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn redelivered_rows(&self) -> u64 {
        self.redelivered_rows
    }

    /// Ends the leases of earlier epochs. Returns false if a later epoch has begun already.
    pub fn enter_epoch(&mut self, epoch: Epoch) -> bool {
        if epoch > self.epoch {
            *self = Self {
                epoch,
                redelivered_rows: self.redelivered_rows,
                version: self.version + 1,
                ..Self::default()
            };
        }
        epoch == self.epoch
    }

    /// Ends each lease that has run out, or whose holder is not among `live_members`. Either is a
    /// failure. The first is most likely the consumer's and not the rows', so it has no backoff.
    pub fn expire(&mut self, live_members: &[Uuid], now: Instant) {
        let has_failed = |lease: &Lease| {
            lease
                .holder()
                .is_some_and(|holder| lease.until <= now || !live_members.contains(&holder))
        };
        let failed = self.by_partition.iter().flat_map(|(partition, leases)| {
            runs_where(leases, has_failed).into_iter().map(|(run, lease)| (*partition, run, lease))
        });
        for (partition, run, lease) in failed.collect_vec() {
            self.remove(partition, run.clone());
            let Some(holder) = lease.holder().filter(|_| !lease.is_gap()) else { continue };
            for (run, count) in self.failures.record(partition, &run) {
                if count > 1 {
                    let until = lease.until.min(now) + backoff(count);
                    self.back_off(partition, run, holder, false, until);
                }
            }
        }
        self.release_where(|lease| {
            lease.until <= now
                && matches!(lease.state, LeaseState::BackingOff { has_yielded: true, .. })
        });
    }

    /// Ends the leases that `member` got from its poll of this number.
    pub fn release_poll(&mut self, member: Uuid, number: u64) {
        self.release_where(|lease| match lease.state {
            LeaseState::Held { instance, poll, .. } => {
                instance == member && poll == number && number != UNNUMBERED_POLL
            }
            LeaseState::BackingOff { .. } => false,
        });
    }

    fn release_where(&mut self, has_ended: impl Fn(&Lease) -> bool) {
        self.by_partition.retain(|_, leases| {
            let ended = runs_where(leases, &has_ended);
            self.version += ended.len() as u64;
            ended.into_iter().for_each(|(run, _)| leases.remove(run));
            !leases.is_empty()
        });
    }

    /// Records that newer rows have had their chance, so nacked rows now wait only for their
    /// backoff. Returns whether the backoff has already ended for any of them.
    pub fn stop_yielding(&mut self, now: Instant) -> bool {
        let is_yielding = |lease: &Lease| {
            matches!(lease.state, LeaseState::BackingOff { has_yielded: false, .. })
        };
        let mut is_any_due = false;
        for leases in self.by_partition.values_mut() {
            for (run, mut lease) in runs_where(leases, is_yielding) {
                is_any_due |= lease.until <= now;
                if let LeaseState::BackingOff { has_yielded, .. } = &mut lease.state {
                    *has_yielded = true;
                }
                leases.insert(run, lease);
            }
        }
        is_any_due
    }

    /// The positions that may not be delivered now.
    pub fn leased(&self, partition: PartitionId) -> RangeSet<u64> {
        self.of(partition).map(|(run, _)| run.clone()).collect()
    }

    /// Leases rows to a poll. Returns whether any of them are delivered for the first time.
    pub fn deliver(&mut self, partition: PartitionId, run: Range<u64>, lease: Lease) -> bool {
        let delivered_end = self.delivered_end.get(&partition).copied().unwrap_or(0);
        self.redelivered_rows += run.end.min(delivered_end).saturating_sub(run.start);
        self.insert(partition, run.clone(), lease);
        run.end > delivered_end
    }

    /// Leases the rows that a receipt names, without counting them as redelivered.
    pub fn grant(&mut self, rows: &Commit, lease: Lease) {
        if self.enter_epoch(rows.epoch) {
            rows.runs().for_each(|run| self.insert(rows.partition, run, lease));
        }
    }

    /// Ends every lease on rows that have been committed, whoever holds them.
    pub fn release_committed(&mut self, commit: &Commit) {
        if commit.epoch != self.epoch {
            return;
        }
        self.failures.forget(commit.partition, commit.runs());
        if let Some(leases) = self.by_partition.get_mut(&commit.partition) {
            commit.runs().for_each(|run| leases.remove(run));
            self.version += 1;
        }
    }

    /// Frees those of the rows that `holder` still holds, without counting a failure.
    pub fn release(&mut self, rows: &Commit, holder: Uuid) {
        for run in self.held_among(rows, holder) {
            self.remove(rows.partition, run);
        }
    }

    /// Counts a failure of those of the rows that `holder` still holds, and makes them back off.
    pub fn nack(&mut self, rows: &Commit, holder: Uuid, now: Instant) {
        for run in self.held_among(rows, holder) {
            if rows.delivered.is_empty() {
                // The notice of a gap has no count, and cannot be set aside.
                self.back_off(rows.partition, run, holder, true, now + FIRST_BACKOFF);
                continue;
            }
            for (run, count) in self.failures.record(rows.partition, &run) {
                self.back_off(rows.partition, run, holder, true, now + backoff(count));
            }
        }
    }

    fn held_among(&self, rows: &Commit, holder: Uuid) -> Vec<Range<u64>> {
        let leases = self.by_partition.get(&rows.partition);
        let Some(leases) = leases.filter(|_| rows.epoch == self.epoch) else { return Vec::new() };
        let runs: RangeSet<u64> = rows.runs().collect();
        let held = runs.iter().flat_map(|run| {
            leases
                .overlapping(run)
                .filter(|(_, lease)| lease.holder() == Some(holder))
                .map(|(held, _)| held.start.max(run.start)..held.end.min(run.end))
        });
        held.collect()
    }

    fn back_off(
        &mut self,
        partition: PartitionId,
        run: Range<u64>,
        last_holder: Uuid,
        is_nacked: bool,
        until: Instant,
    ) {
        let state = LeaseState::BackingOff { last_holder, is_nacked, has_yielded: !is_nacked };
        self.by_partition.entry(partition).or_default().insert(run, Lease { state, until });
        self.version += 1;
    }

    fn remove(&mut self, partition: PartitionId, run: Range<u64>) {
        self.by_partition.entry(partition).or_default().remove(run);
        self.version += 1;
    }

    /// Frees rows that were leased but never sent, so that their next delivery counts as the first.
    pub fn release_unsent(&mut self, rows: &Commit, holder: Uuid) {
        self.release(rows, holder);
        if let Some(delivered_end) = self.delivered_end.get_mut(&rows.partition) {
            for run in rows.runs().collect::<RangeSet<_>>().into_iter().rev() {
                if run.end == *delivered_end {
                    *delivered_end = run.start;
                }
            }
        }
    }

    /// Whether an ordered group must keep `member` from the partition, because some of its rows are
    /// with another member or backing off. The subscription's copy of a table's rows and the
    /// table's later changes count as one partition, since they must be read in order.
    pub fn is_held_by_another(
        &self,
        partition: PartitionId,
        subscription: Id,
        member: Uuid,
    ) -> bool {
        let changes = PartitionId { copy_for: None, ..partition };
        let related = [partition, changes, partition.copy_for(subscription)];
        let mut leases = related.into_iter().flat_map(|partition| self.of(partition));
        leases.any(|(_, lease)| lease.holder() != Some(member) && !lease.is_gap())
    }

    /// Whether `member` holds every row of `runs`.
    pub fn holds_all(&self, partition: PartitionId, runs: &[Range<u64>], member: Uuid) -> bool {
        let held = self.rows_with(partition, member);
        runs.iter().all(|run| held.gaps(run).next().is_none())
    }

    /// The rows of the partition that `member` has.
    pub fn rows_with(&self, partition: PartitionId, member: Uuid) -> RangeSet<u64> {
        let held = self.of(partition).filter(|(_, lease)| lease.is_with(member));
        held.map(|(run, _)| run.clone()).collect()
    }

    /// Whether any rows are backing off that `member` was not the last to get.
    pub fn has_backoff_from_another(&self, member: Uuid) -> bool {
        self.by_partition.values().flat_map(RangeMap::iter).any(|(_, lease)| {
            matches!(lease.state, LeaseState::BackingOff { last_holder, .. } if last_holder != member)
        })
    }

    /// The number of leased runs.
    pub fn count(&self) -> usize {
        self.by_partition.values().map(RangeMap::len).sum()
    }

    /// The rows that members hold, without gaps and nacked rows.
    pub fn in_flight(&self) -> HashMap<PartitionId, RangeSet<u64>> {
        let of_partitions = self.by_partition.iter().filter_map(|(partition, leases)| {
            let held =
                leases.iter().filter(|(_, lease)| lease.holder().is_some() && !lease.is_gap());
            let runs: RangeSet<u64> = held.map(|(run, _)| run.clone()).collect();
            (!runs.is_empty()).then_some((*partition, runs))
        });
        of_partitions.collect()
    }

    fn of(&self, partition: PartitionId) -> impl Iterator<Item = (&Range<u64>, &Lease)> {
        self.by_partition.get(&partition).into_iter().flat_map(RangeMap::iter)
    }

    fn insert(&mut self, partition: PartitionId, run: Range<u64>, lease: Lease) {
        let delivered_end = self.delivered_end.entry(partition).or_default();
        *delivered_end = run.end.max(*delivered_end);
        self.by_partition.entry(partition).or_default().insert(run, lease);
    }
}

fn runs_where(
    leases: &RangeMap<u64, Lease>,
    matches: impl Fn(&Lease) -> bool,
) -> Vec<(Range<u64>, Lease)> {
    let matching = leases.iter().filter(|(_, lease)| matches(lease));
    matching.map(|(run, lease)| (run.clone(), *lease)).collect()
}
