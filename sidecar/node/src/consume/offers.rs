//! A region's part in a poll: naming the next batches that are neither committed nor leased.

use std::{
    collections::BTreeMap,
    ops::{Range, RangeInclusive},
};

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::message::Claim;
use crate::{
    Node,
    catalog::Tap,
    cluster::Ask,
    error::{Result, error},
    region::{RegionReplica, State},
};

/// What a poll may still take. The batch that overdraws it is taken too.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Budget {
    pub(super) bytes: u64,
    pub(super) claims: usize,
}

impl Budget {
    pub(super) fn is_spent(&self) -> bool {
        self.bytes == 0 || self.claims == 0
    }

    pub(super) fn spend(&mut self, claim: &Claim, times: &RangeInclusive<i64>) {
        self.claims -= 1;
        if claim.may_overlap(times) {
            self.bytes = self.bytes.saturating_sub(claim.bytes);
        }
    }
}

/// One partition of a subscription.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Want {
    pub(super) tap: Tap,
    /// The stream's width, on which the size of a message depends.
    pub(super) columns: usize,
    pub(super) taken: RangeSet<u64>,
}

impl Want {
    fn first_free(&self, state: &State) -> Option<Range<u64>> {
        state.pending(self.tap).iter().find_map(|run| self.taken.gaps(run).next())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Offers {
    pub(super) region: usize,
    pub(super) wants: Vec<Want>,
    pub(super) times: RangeInclusive<i64>,
    pub(super) budget: Budget,
    /// Whether to say what is pending, from which the end of a snapshot is told.
    pub(super) is_snapshot: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Offered {
    /// In the order in which their batches arrived, so that any first few may be taken.
    pub(super) claims: Vec<Claim>,
    /// For each want of a snapshot. None if its start is not fixed yet.
    pub(super) pending: Vec<Option<Vec<Range<u64>>>>,
    pub(super) applied_end: u64,
    pub(super) catalog_version: u64,
}

impl Ask for Offers {
    type Answer = Offered;

    async fn answer(self, node: &Node) -> Result<Offered> {
        node.read_as_leader(self.region, move |replica| self.read(replica)).await
    }
}

impl Offers {
    fn read(mut self, replica: &RegionReplica) -> Result<Offered> {
        let (applied_end, state) = (replica.applied_end(), replica.state());
        let next_of = |want: &Want, place: usize| -> Result<_> {
            let Some(free) = want.first_free(&state) else { return Ok(None) };
            let batch = replica.batch_at(want.tap.partition, free.start)?;
            Ok(Some((batch.arrival, (Claim::new(self.region, want, batch, free), place))))
        };
        let (mut heads, mut claims) = (BTreeMap::new(), Vec::new());
        for (place, want) in self.wants.iter().enumerate() {
            heads.extend(next_of(want, place)?);
        }
        while !self.budget.is_spent()
            && let Some((_, (claim, place))) = heads.pop_first()
        {
            self.budget.spend(&claim, &self.times);
            self.wants[place].taken.insert(claim.positions.clone());
            heads.extend(next_of(&self.wants[place], place)?);
            claims.push(claim);
        }
        let pending = |want: &Want| state.progress(want.tap).map(|_| state.pending(want.tap));
        let pending = self.wants.iter().filter(|_| self.is_snapshot).map(pending).collect();
        Ok(Offered { claims, pending, applied_end, catalog_version: state.catalog_version })
    }
}

/// Ends when a later offer may have something. Any replica that keeps up may answer.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AwaitRows {
    pub(super) region: usize,
    pub(super) wants: Vec<Want>,
    /// Of the offer that had nothing. A follower behind that could take committed rows for free ones.
    pub(super) applied_end: u64,
}

impl Ask for AwaitRows {
    type Answer = ();

    async fn answer(self, node: &Node) -> Result<()> {
        let replica =
            || node.regions.get(self.region).and_then(|region| region.following_replica());
        let behind = || error!(Unavailable, "it has no replica here that keeps up");
        let following = replica().ok_or_else(behind)?;
        let arrived = async {
            following.reach(self.applied_end + 1).await;
            let mut states = following.watch();
            let _ = states
                .wait_for(|it| self.wants.iter().any(|want| want.first_free(it).is_some()))
                .await;
        };
        let fell_behind = async {
            while replica().is_some_and(|it| it.seat() == following.seat()) {
                tokio::time::sleep(node.pace().beats(2)).await;
            }
        };
        tokio::select! {
            () = arrived => Ok(()),
            () = fell_behind => Err(behind()),
        }
    }
}
