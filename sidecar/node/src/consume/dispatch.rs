//! Picks the batches that a poll gets from one subscription.

use std::{
    collections::BTreeMap,
    ops::{Range, RangeInclusive},
    sync::Arc,
};

use itertools::Itertools;

use super::{
    leases::{Lease, Leases},
    message::Claim,
};
use crate::{
    catalog::Feed,
    error::Result,
    region::{Region, State},
};

/// With this many runs of rows uncommitted, a subscription hands out no more.
const LEASES_PER_SUBSCRIPTION: usize = 16_384;

/// What a poll may still take. The batch that overdraws it is taken too.
pub(super) struct Budget {
    pub(super) bytes: u64,
    pub(super) claims: usize,
}

impl Budget {
    fn is_spent(&self) -> bool {
        self.bytes == 0 || self.claims == 0
    }
}

pub(super) struct Dispatch<'a> {
    pub(super) regions: &'a [Region],
    pub(super) states: &'a [Arc<State>],
    pub(super) feeds: &'a [Feed],
    pub(super) times: &'a RangeInclusive<i64>,
    pub(super) is_ordered: bool,
    pub(super) leases: &'a mut Leases,
    /// The terms on which the poll takes rows.
    pub(super) lease: Lease,
}

impl Dispatch<'_> {
    /// Leases the next free batches. `turn` picks the region that goes first.
    pub(super) fn claim(&mut self, turn: usize, budget: &mut Budget) -> Result<Vec<Claim>> {
        let mut claims = Vec::new();
        if self.leases.count() >= LEASES_PER_SUBSCRIPTION {
            return Ok(claims);
        }
        let ready = self.feeds.iter().filter(|feed| self.first_free(feed).is_some());
        let mut regions = ready.into_group_map_by(|feed| feed.region).into_iter().collect_vec();
        regions.sort_unstable_by_key(|(region, _)| *region);
        let count = regions.len();
        for (_, feeds) in regions.iter().cycle().skip(turn % count.max(1)).take(count) {
            self.claim_by_arrival(feeds, budget, &mut claims)?;
        }
        Ok(claims)
    }

    /// Whether all that is not committed is in the hands of this poll's member.
    pub(super) fn holds_the_rest(&self) -> bool {
        self.feeds.iter().all(|feed| {
            let state = &self.states[feed.region];
            state.progress(feed).is_some()
                && self.leases.holds_all(feed.partition, &state.pending(feed), self.lease.holder)
        })
    }

    /// Merges one region's partitions into the order in which their batches arrived.
    fn claim_by_arrival(
        &mut self,
        feeds: &[&Feed],
        budget: &mut Budget,
        claims: &mut Vec<Claim>,
    ) -> Result<()> {
        if budget.is_spent() {
            return Ok(());
        }
        let mut heads = BTreeMap::new();
        for feed in feeds {
            heads.extend(self.next_of(feed)?.map(|head| (head.batch.arrival, head)));
        }
        while !budget.is_spent()
            && let Some((_, claim)) = heads.pop_first()
        {
            self.leases.take(claim.feed.partition, claim.positions.clone(), self.lease);
            budget.claims -= 1;
            if claim.may_overlap(self.times) {
                budget.bytes = budget.bytes.saturating_sub(claim.bytes());
            }
            heads.extend(self.next_of(&claim.feed)?.map(|head| (head.batch.arrival, head)));
            claims.push(claim);
        }
        Ok(())
    }

    fn next_of(&self, feed: &Feed) -> Result<Option<Claim>> {
        let Some(free) = self.first_free(feed) else { return Ok(None) };
        let batch = self.regions[feed.region].batch_at(feed.partition, free.start)?;
        Ok(Some(Claim::new(feed.clone(), batch, free)))
    }

    fn first_free(&self, feed: &Feed) -> Option<Range<u64>> {
        if self.is_ordered
            && self.leases.is_held_by_another(feed.partition, feed.reader, self.lease.holder)
        {
            return None;
        }
        self.leases.first_free(feed.partition, &self.states[feed.region].pending(feed))
    }
}
