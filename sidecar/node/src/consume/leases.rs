//! Which rows of a subscription are in consumers' hands. This is kept in memory only: a new
//! coordinator hears it from the consumers.

use std::{collections::HashMap, ops::Range, time::Instant};

use rangemap::{RangeMap, RangeSet};
use runnel_model::{Id, PartitionId};
use uuid::Uuid;

use crate::{catalog::Epoch, region::Commit};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Lease {
    pub(super) hold: Hold,
    pub(super) until: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    /// By a member, from its poll of this number. It holds the rows, or the news that they are lost.
    Member { instance: Uuid, poll: u64, is_gap: bool },
    /// Rows that were handed back rest until newer ones have had a turn, however late that is.
    /// Otherwise a slow consumer would find them first at every poll.
    Resting { has_let_pass: bool },
}

impl Lease {
    fn holder(&self) -> Option<Uuid> {
        match self.hold {
            Hold::Member { instance, .. } => Some(instance),
            Hold::Resting { .. } => None,
        }
    }

    /// Polls that have no number cannot be told apart.
    pub(super) fn is_from_poll(&self, member: Uuid, number: u64) -> bool {
        number != 0
            && matches!(self.hold, Hold::Member { instance, poll, .. } if (instance, poll) == (member, number))
    }

    fn is_gap(&self) -> bool {
        matches!(self.hold, Hold::Member { is_gap: true, .. })
    }
}

#[derive(Default)]
pub(super) struct Leases {
    epoch: Epoch,
    held: HashMap<PartitionId, RangeMap<u64, Lease>>,
    /// Rows before this position have been handed out before.
    handed_out: HashMap<PartitionId, u64>,
    pub(super) redelivered_rows: u64,
    /// Rises whenever a lease ends or is handed back, which may give a waiting poll something.
    pub(super) changes: u64,
}

impl Leases {
    /// Ends the leases of earlier epochs, and says whether this one still goes on.
    pub(super) fn enter(&mut self, epoch: Epoch) -> bool {
        if epoch > self.epoch {
            *self = Self {
                epoch,
                redelivered_rows: self.redelivered_rows,
                changes: self.changes + 1,
                ..Self::default()
            };
        }
        epoch == self.epoch
    }

    /// Frees the rows of each lease that has run out, or whose holder is not among `present`.
    pub(super) fn expire(&mut self, present: &[Uuid], now: Instant) {
        self.free_where(|lease| match lease.hold {
            Hold::Member { instance, .. } => lease.until <= now || !present.contains(&instance),
            Hold::Resting { has_let_pass } => lease.until <= now && has_let_pass,
        });
    }

    pub(super) fn free_where(&mut self, has_ended: impl Fn(&Lease) -> bool) {
        self.held.retain(|_, leases| {
            let ended = runs_where(leases, &has_ended);
            self.changes += ended.len() as u64;
            ended.into_iter().for_each(|(run, _)| leases.remove(run));
            !leases.is_empty()
        });
    }

    /// Notes that newer rows have had their turn, and says whether that frees any.
    pub(super) fn end_turn(&mut self, now: Instant) -> bool {
        let mut frees_any = false;
        for leases in self.held.values_mut() {
            for (run, lease) in
                runs_where(leases, |it| it.hold == Hold::Resting { has_let_pass: false })
            {
                frees_any |= lease.until <= now;
                leases.insert(run, Lease { hold: Hold::Resting { has_let_pass: true }, ..lease });
            }
        }
        frees_any
    }

    pub(super) fn taken(&self, partition: PartitionId) -> RangeSet<u64> {
        self.of(partition).map(|(run, _)| run.clone()).collect()
    }

    /// Says whether any of the rows go out for the first time.
    pub(super) fn take(&mut self, partition: PartitionId, run: Range<u64>, lease: Lease) -> bool {
        let handed_out = self.handed_out.get(&partition).copied().unwrap_or(0);
        self.redelivered_rows += run.end.min(handed_out).saturating_sub(run.start);
        self.insert(partition, run.clone(), lease);
        run.end > handed_out
    }

    /// Leases what a receipt names, without counting a delivery.
    pub(super) fn grant(&mut self, commit: &Commit, lease: Lease) {
        if self.enter(commit.epoch) {
            commit.runs().for_each(|run| self.insert(commit.partition, run, lease));
        }
    }

    /// Ends every lease on rows that have been committed, whoever holds them.
    pub(super) fn settle(&mut self, commit: &Commit) {
        if let Some(leases) =
            self.held.get_mut(&commit.partition).filter(|_| commit.epoch == self.epoch)
        {
            commit.runs().for_each(|run| leases.remove(run));
            self.changes += 1;
        }
    }

    /// Frees those of the rows that `holder` still holds, or lets them `rest` until then.
    pub(super) fn hand_back(&mut self, commit: &Commit, holder: Uuid, rest: Option<Instant>) {
        let Some(leases) =
            self.held.get_mut(&commit.partition).filter(|_| commit.epoch == self.epoch)
        else {
            return;
        };
        for run in commit.runs() {
            let own = leases.overlapping(&run).filter(|(_, lease)| lease.holder() == Some(holder));
            for own in own
                .map(|(held, _)| held.start.max(run.start)..held.end.min(run.end))
                .collect::<Vec<_>>()
            {
                match rest {
                    Some(until) => leases
                        .insert(own, Lease { hold: Hold::Resting { has_let_pass: false }, until }),
                    None => leases.remove(own),
                }
                self.changes += 1;
            }
        }
    }

    /// Frees rows that were leased but never sent, so that their next delivery counts as the first.
    pub(super) fn put_back(&mut self, commit: &Commit, holder: Uuid) {
        self.hand_back(commit, holder, None);
        if let Some(handed_out) = self.handed_out.get_mut(&commit.partition) {
            for run in commit.runs().collect::<RangeSet<_>>().into_iter().rev() {
                *handed_out = if run.end == *handed_out { run.start } else { *handed_out };
            }
        }
    }

    /// A table's copy and its changes count as one partition, since they must be read in order.
    pub(super) fn is_held_by_another(
        &self,
        feed: PartitionId,
        subscription: Id,
        member: Uuid,
    ) -> bool {
        let twins = [feed, PartitionId { copy_for: None, ..feed }, feed.copy_for(subscription)];
        let mut leases = twins.into_iter().flat_map(|partition| self.of(partition));
        leases.any(|(_, lease)| lease.holder() != Some(member) && !lease.is_gap())
    }

    /// Whether `member` holds every row of `pending`.
    pub(super) fn holds_all(
        &self,
        partition: PartitionId,
        pending: &[Range<u64>],
        member: Uuid,
    ) -> bool {
        let own = self.of(partition).filter(|(_, lease)| lease.holder() == Some(member));
        let own: RangeSet<u64> = own.map(|(run, _)| run.clone()).collect();
        pending.iter().all(|run| own.gaps(run).next().is_none())
    }

    pub(super) fn count(&self) -> usize {
        self.held.values().map(RangeMap::len).sum()
    }

    pub(super) fn in_flight(&self) -> HashMap<PartitionId, RangeSet<u64>> {
        let of_partitions = self.held.iter().filter_map(|(partition, leases)| {
            let held =
                leases.iter().filter(|(_, lease)| lease.holder().is_some() && !lease.is_gap());
            let runs: RangeSet<u64> = held.map(|(run, _)| run.clone()).collect();
            (!runs.is_empty()).then_some((*partition, runs))
        });
        of_partitions.collect()
    }

    fn of(&self, partition: PartitionId) -> impl Iterator<Item = (&Range<u64>, &Lease)> {
        self.held.get(&partition).into_iter().flat_map(RangeMap::iter)
    }

    fn insert(&mut self, partition: PartitionId, run: Range<u64>, lease: Lease) {
        let handed_out = self.handed_out.entry(partition).or_default();
        *handed_out = run.end.max(*handed_out);
        self.held.entry(partition).or_default().insert(run, lease);
    }
}

fn runs_where(
    leases: &RangeMap<u64, Lease>,
    is_wanted: impl Fn(&Lease) -> bool,
) -> Vec<(Range<u64>, Lease)> {
    leases
        .iter()
        .filter(|(_, lease)| is_wanted(lease))
        .map(|(run, lease)| (run.clone(), *lease))
        .collect()
}
