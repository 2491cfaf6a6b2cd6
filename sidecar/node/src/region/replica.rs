use std::{ops::Deref, sync::Arc};

use runnel_consensus::{Host, Leadership, Member, Proposal, Replica, SeatId};
use runnel_storage::Store;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Command, State};
use crate::{
    Node,
    catalog::GroupId,
    error::{Result, error},
};

/// This node's copy of a region. Cheap to clone.
#[derive(Clone)]
pub(crate) struct RegionReplica {
    pub(crate) index: usize,
    replica: Replica<State>,
    pub(super) store: Store,
    steps: Arc<Mutex<()>>,
}

impl RegionReplica {
    pub(crate) async fn open(host: &Host, index: usize, seat: SeatId) -> Result<Self> {
        let replica = Replica::open(host, seat).await?;
        Ok(Self { index, replica, store: host.store.clone(), steps: Arc::default() })
    }

    pub(crate) fn member(&self) -> Arc<Member> {
        (*self.replica).clone()
    }
}

impl Deref for RegionReplica {
    type Target = Replica<State>;

    fn deref(&self) -> &Replica<State> {
        &self.replica
    }
}

/// A region's replica in one term as its leader. Cheap to clone.
#[derive(Clone)]
pub(crate) struct RegionLeader {
    pub(crate) node: Node,
    pub(crate) leadership: Leadership,
    replica: RegionReplica,
}

impl RegionLeader {
    /// Commits a command that was worked out from this replica, unless another has led meanwhile.
    /// Its proposer has nothing more to do if it turns out stale.
    pub(crate) async fn run(&self, proposal: impl Into<Proposal<Command>>) -> Result<()> {
        let verdict = self.leadership.submit(self.node.encode(proposal.into())?).await;
        Ok(verdict.await.map(drop)?)
    }

    /// Held by pipelines while they step, and by whoever needs the tables to stand still.
    pub(crate) async fn hold_steps(&self) -> Result<OwnedMutexGuard<()>> {
        Ok(self.leadership.unless_ended(self.steps.clone().lock_owned()).await?)
    }
}

impl Deref for RegionLeader {
    type Target = RegionReplica;

    fn deref(&self) -> &RegionReplica {
        &self.replica
    }
}

impl Node {
    /// The region's replica, if it leads. Its state then holds all that was acknowledged before the call.
    pub(crate) async fn region_leader(&self, region: usize) -> Result<RegionLeader> {
        self.region_leader_in(region, self.confirmed_leadership(GroupId::Region(region)).await?)
    }

    pub(crate) fn region_leader_in(
        &self,
        region: usize,
        leadership: Leadership,
    ) -> Result<RegionLeader> {
        let replica = self.region_replica(region)?;
        match replica.seat() == leadership.seat() {
            true => Ok(RegionLeader { node: self.clone(), leadership, replica }),
            false => Err(error!(Unavailable, "its replica here has been replaced")),
        }
    }

    pub(crate) fn region_replica(&self, region: usize) -> Result<RegionReplica> {
        let replica = self.regions.get(region).and_then(|region| region.replica());
        replica.ok_or_else(|| error!(Unavailable, "it has no replica here"))
    }
}
