//! Which rows of a subscription are in consumers' hands. This is kept in memory only: under a
//! new coordinator, all that is not committed is free.

use std::{collections::HashMap, ops::Range, time::Instant};

use rangemap::{RangeMap, RangeSet};
use runnel_model::{Id, PartitionId};
use uuid::Uuid;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Lease {
    /// None while rows that were handed back rest, so that they do not crowd out the others.
    pub(super) holder: Option<Uuid>,
    /// The number of the holder's poll that took the rows.
    pub(super) poll: u64,
    pub(super) until: Instant,
}

#[derive(Default)]
pub(super) struct Leases {
    held: HashMap<PartitionId, RangeMap<u64, Lease>>,
    /// Rows before this position have been handed out before.
    handed_out: HashMap<PartitionId, u64>,
    pub(super) redelivered_rows: u64,
    /// Rises whenever a lease ends or is handed back, which may give a waiting poll something.
    pub(super) changes: u64,
}

impl Leases {
    /// Frees the rows of each lease that has run out, or whose holder is not among `present`.
    pub(super) fn expire(&mut self, present: &[Uuid], now: Instant) {
        self.free_where(|lease| {
            lease.until <= now || lease.holder.is_some_and(|it| !present.contains(&it))
        });
    }

    pub(super) fn free_where(&mut self, has_ended: impl Fn(&Lease) -> bool) {
        self.held.retain(|_, leases| {
            let ended: Vec<_> = leases
                .iter()
                .filter(|(_, lease)| has_ended(lease))
                .map(|(run, _)| run.clone())
                .collect();
            self.changes += ended.len() as u64;
            ended.into_iter().for_each(|run| leases.remove(run));
            !leases.is_empty()
        });
    }

    pub(super) fn taken(&self, partition: PartitionId) -> RangeSet<u64> {
        self.held
            .get(&partition)
            .into_iter()
            .flat_map(RangeMap::iter)
            .map(|(run, _)| run.clone())
            .collect()
    }

    pub(super) fn take(&mut self, partition: PartitionId, run: Range<u64>, lease: Lease) {
        let handed_out = self.handed_out.entry(partition).or_default();
        self.redelivered_rows += run.end.min(*handed_out).saturating_sub(run.start);
        *handed_out = run.end.max(*handed_out);
        self.held.entry(partition).or_default().insert(run, lease);
    }

    /// Ends every lease on rows that have been committed, whoever holds them.
    pub(super) fn settle(&mut self, partition: PartitionId, run: Range<u64>) {
        if let Some(leases) = self.held.get_mut(&partition).filter(|_| !run.is_empty()) {
            leases.remove(run);
            self.changes += 1;
        }
    }

    /// Lets those of `run` that `holder` still holds rest `until` they are free.
    pub(super) fn hand_back(
        &mut self,
        partition: PartitionId,
        run: &Range<u64>,
        holder: Uuid,
        until: Instant,
    ) {
        let Some(leases) = self.held.get_mut(&partition).filter(|_| !run.is_empty()) else {
            return;
        };
        let own = leases.overlapping(run).filter(|(_, lease)| lease.holder == Some(holder));
        let own: Vec<_> =
            own.map(|(held, _)| held.start.max(run.start)..held.end.min(run.end)).collect();
        self.changes += own.len() as u64;
        own.into_iter().for_each(|run| leases.insert(run, Lease { holder: None, poll: 0, until }));
    }

    /// A table's copy and its changes count as one partition, since they must be read in order.
    pub(super) fn is_held_by_another(
        &self,
        feed: PartitionId,
        subscription: Id,
        member: Option<Uuid>,
    ) -> bool {
        let twins = [PartitionId { copy_for: None, ..feed }, feed.copy_for(subscription)];
        let mut leases =
            twins.iter().filter_map(|partition| self.held.get(partition)).flat_map(RangeMap::iter);
        leases.any(|(_, lease)| lease.holder != member)
    }

    /// Whether `member` holds every row of `pending`.
    pub(super) fn holds_all(
        &self,
        partition: PartitionId,
        pending: &[Range<u64>],
        member: Option<Uuid>,
    ) -> bool {
        let leases = self.held.get(&partition).into_iter();
        let mut on_pending =
            leases.flat_map(|leases| pending.iter().flat_map(|run| leases.overlapping(run)));
        let taken = self.taken(partition);
        pending.iter().all(|run| taken.gaps(run).next().is_none())
            && on_pending.all(|(_, lease)| lease.holder == member)
    }

    pub(super) fn count(&self) -> usize {
        self.held.values().map(RangeMap::len).sum()
    }

    pub(super) fn in_flight_rows(&self) -> u64 {
        let held =
            self.held.values().flat_map(RangeMap::iter).filter(|(_, lease)| lease.holder.is_some());
        held.map(|(run, _)| run.end - run.start).sum()
    }
}
