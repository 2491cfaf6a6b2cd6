//! The replicas that are open on this node.

use std::sync::Arc;

use futures::future::try_join_all;
use parking_lot::RwLock;
use runnel_catalog::{Catalog, GroupId};
use runnel_consensus::{Encoded, Leadership, Member, Outcome, Replica, Reply};
use runnel_error::{Result, error};
use runnel_region::RegionReplica;
use serde::{Deserialize, Serialize};

use crate::{
    peers::{Discover, PeerState, RaftMessage},
    rpc::{Handler, Handlers, Rpc},
    witness::{Marks, Witness},
};

/// This node's replica of the catalog, which every node has, and of some regions. Cheap to clone.
#[derive(Clone)]
pub struct Replicas(Arc<Open>);

struct Open {
    catalog: Replica<Catalog>,
    witness: Arc<Witness>,
    /// One slot for each region of the cluster.
    regions: Vec<RwLock<Option<RegionReplica>>>,
}

/// Appends commands to a group's log, in order, on its leader.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Propose {
    pub(crate) group: GroupId,
    pub(crate) proposals: Vec<Encoded>,
}

impl Rpc for Propose {
    const NAME: &str = "Propose";
    type Response = Vec<Outcome>;
}

impl Replicas {
    pub(crate) fn new(catalog: Replica<Catalog>, region_count: u16, witness: Arc<Witness>) -> Self {
        let regions = (0..region_count).map(|_| RwLock::default()).collect();
        Self(Arc::new(Open { catalog, witness, regions }))
    }

    pub(crate) fn register(&self, handlers: &mut Handlers) {
        handlers.register::<Discover>(self);
        handlers.register::<Propose>(self);
        handlers.register::<RaftMessage>(self);
    }

    pub fn catalog(&self) -> &Replica<Catalog> {
        &self.0.catalog
    }

    pub(crate) fn witness(&self) -> &Witness {
        &self.0.witness
    }

    pub(crate) fn region_count(&self) -> usize {
        self.0.regions.len()
    }

    pub fn region(&self, region: usize) -> Option<RegionReplica> {
        self.0.regions.get(region)?.read().clone()
    }

    pub fn regions(&self) -> impl Iterator<Item = RegionReplica> {
        self.0.regions.iter().filter_map(|slot| slot.read().clone())
    }

    /// Returns the replica that was there before.
    pub(crate) fn replace_region(
        &self,
        region: usize,
        replica: Option<RegionReplica>,
    ) -> Option<RegionReplica> {
        std::mem::replace(&mut self.0.regions[region].write(), replica)
    }

    pub fn member(&self, group: GroupId) -> Option<Arc<Member>> {
        match group {
            GroupId::Catalog => Some(Arc::clone(self.catalog())),
            GroupId::Region(region) => self.region(region).map(|replica| replica.member()),
        }
    }

    pub fn members(&self) -> Vec<(GroupId, Arc<Member>)> {
        let groups = (0..self.region_count()).map(GroupId::Region).chain([GroupId::Catalog]);
        groups.filter_map(|group| Some((group, self.member(group)?))).collect()
    }

    /// Succeeds if this node believes that it leads the group, which may no longer be true.
    pub fn leadership(&self, group: GroupId) -> Result<Leadership> {
        Ok(self.member(group).ok_or_else(no_replica)?.leadership()?)
    }

    /// Succeeds if a majority confirms that this node leads the group. The replica's state then
    /// holds everything that was acknowledged before the call.
    pub async fn confirmed_leadership(&self, group: GroupId) -> Result<Leadership> {
        let leadership = self.leadership(group)?;
        leadership.confirm().await?;
        Ok(leadership)
    }
}

/// The router puts the group's name in front of the message.
pub(crate) fn no_replica() -> runnel_error::Error {
    error!(Unavailable, "it has no replica here")
}

impl Handler<Propose> for Replicas {
    async fn handle(&self, Propose { group, proposals }: Propose) -> Result<Vec<Outcome>> {
        let leadership = self.leadership(group)?;
        let mut outcomes = Vec::new();
        for proposal in proposals {
            outcomes.push(leadership.submit(proposal).await);
        }
        Ok(try_join_all(outcomes).await?)
    }
}

impl Handler<RaftMessage> for Replicas {
    async fn handle(
        &self,
        RaftMessage { to, message, marks }: RaftMessage,
    ) -> Result<(Reply, Marks)> {
        self.witness().receive(marks)?;
        let found = self.members().into_iter().find(|(_, member)| member.id() == to);
        let (_, member) = found.ok_or_else(|| error!(Unavailable, "replica {to} is not here"))?;
        Ok((member.receive(message).await?, self.witness().marks_for(Some(marks.from))?))
    }
}

impl Handler<Discover> for Replicas {
    async fn handle(&self, Discover { node }: Discover) -> Result<PeerState> {
        let topology = &self.catalog().state().topology;
        Ok(match node {
            Some(caller) if topology.has_left_out(caller) => PeerState::LeftOutCaller,
            Some(caller) if topology.has_removed(caller) => PeerState::RemovedCaller,
            _ => PeerState::Member,
        })
    }
}
