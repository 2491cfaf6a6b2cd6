//! The nodes of the cluster, and which of them should hold each Raft group.
//!
//! This is only the plan, and the nodes carry it out. Each node opens the replicas that the plan
//! gives it. A group's leader adds a new replica as a learner, makes it a voter once it has caught
//! up, removes the old one, and then marks the placement as settled.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, mem,
    time::Duration,
};

use itertools::Itertools;
use runnel_consensus::{ReplicaId, TargetMembership};
use runnel_error::{Result, error};
use runnel_model::Label;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    feature::{Feature, FeatureVersion},
    spread::spread,
};

/// The catalog is small, so it has this many voters even if regions have fewer.
const CATALOG_VOTERS: usize = 3;
/// More replica ids than the lost nodes of a cluster can have given out unseen.
const SKIPPED_REPLICA_IDS: u32 = 100_000;

/// One of the cluster's Raft groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum GroupId {
    Catalog,
    Region(usize),
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Catalog => f.write_str("the catalog"),
            Self::Region(index) => write!(f, "region {index}"),
        }
    }
}

/// Identifies a node for as long as it keeps its data folder. A node that has lost its folder
/// rejoins under a new id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeId(ReplicaId);

impl From<ReplicaId> for NodeId {
    /// The node that has this replica of the catalog.
    fn from(catalog_replica: ReplicaId) -> Self {
        Self(catalog_replica)
    }
}

impl NodeId {
    /// The id of the node's replica of the catalog, which every node has.
    pub fn catalog_replica(self) -> ReplicaId {
        self.0
    }
}

/// A node of the cluster.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// A random id that the node made for itself, so that a repeated request admits it only once.
    pub token: Uuid,
    /// The node's number, which in Kubernetes is its pod's.
    pub ordinal: u16,
    /// The address at which its peers reach it.
    pub address: String,
    /// The newest feature version that the node supported when it last started.
    pub supported_version: FeatureVersion,
}

/// A replica, and the node that holds it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PlacedReplica {
    pub id: ReplicaId,
    pub node: NodeId,
}

/// Where one Raft group should have its replicas.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// Rises whenever the set of voters changes.
    pub version: u64,
    /// Whether the group's Raft membership matches this version.
    pub is_settled: bool,
    /// The preferred leader comes first.
    pub voters: Vec<PlacedReplica>,
    /// Earlier voters, which must keep their data until the placement has settled.
    pub outgoing: Vec<PlacedReplica>,
}

impl Placement {
    /// The voters, and then the outgoing replicas.
    pub fn replicas(&self) -> impl Iterator<Item = PlacedReplica> {
        self.voters.iter().chain(&self.outgoing).copied()
    }

    /// The group's replica on a node.
    pub fn replica_on(&self, node: NodeId) -> Option<ReplicaId> {
        self.replicas().find(|replica| replica.node == node).map(|replica| replica.id)
    }
}

/// The cluster's nodes, and the placement of every Raft group.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    /// The nodes whose ordinal is below this hold the groups. Any others are drained, and are then
    /// spare.
    pub size: u16,
    /// The number of replicas that each region should have.
    pub replication_factor: u16,
    pub members: BTreeMap<NodeId, Member>,
    pub placements: BTreeMap<GroupId, Placement>,
    /// No replica id is used twice, so a replica that has lost its log can never vote as if it
    /// still had it.
    last_replica_id: u32,
    /// The newest feature version that the cluster may use. It never falls.
    pub feature_version: FeatureVersion,
    /// How long a node may be gone before its replicas are made again on others, unless the default.
    #[serde(default)]
    pub replace_after: Option<Duration>,
    /// The members that have been gone for that long. They get no replica until they are back.
    #[serde(default)]
    absent: BTreeSet<NodeId>,
    /// The former members that the cluster was recovered without. They may hold the only copy of
    /// acknowledged rows, and may still be a majority of the old membership.
    #[serde(default)]
    left_out: BTreeSet<NodeId>,
    /// The zone of each node whose zone is known, by its ordinal.
    #[serde(default)]
    zones: BTreeMap<u16, Label>,
    /// It is here, and no record, because a restored cluster must start without it.
    #[serde(default)]
    pub last_backup: Option<StoredBackup>,
}

/// A backup that has been stored whole.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredBackup {
    pub name: Label,
    pub bytes: u64,
    /// How much of that no earlier backup had.
    pub new_bytes: u64,
    pub nanos: i64,
}

impl Topology {
    /// A cluster of one node, and that node's id.
    pub fn founded_by(founder: Member, regions: u16) -> (Self, NodeId) {
        let groups = (0..regions.into()).map(GroupId::Region).chain([GroupId::Catalog]);
        let placements = groups.map(|group| (group, Placement::default())).collect();
        let mut topology = Self { size: 1, replication_factor: 1, placements, ..Self::default() };
        let id = topology.admit(founder);
        topology.placements.values_mut().for_each(|placement| placement.is_settled = true);
        (topology, id)
    }

    /// Adds a member, in place of any other with its ordinal. The replaced member's replicas become
    /// outgoing, since Raft counts their votes until their groups have changed membership.
    pub fn admit(&mut self, member: Member) -> NodeId {
        let known =
            self.members.iter().find(|(_, other)| other.token == member.token).map(|(id, _)| *id);
        let id = known.unwrap_or_else(|| NodeId(self.next_replica_id()));
        self.members.retain(|_, other| other.ordinal != member.ordinal);
        self.members.insert(id, member);
        self.raise_feature_version();
        self.plan();
        id
    }

    /// Records that a member has restarted with another address or version.
    pub fn update_member(&mut self, node: NodeId, member: Member) {
        self.members.entry(node).and_modify(|old| *old = member);
        self.raise_feature_version();
    }

    /// Removes a node from the cluster if it is spare.
    pub fn remove_if_spare(&mut self, node: NodeId) {
        if self.is_spare(node) {
            self.members.remove(&node);
            self.raise_feature_version();
        }
    }

    /// Whether the node has not been replaced yet, and enough others could take its replicas.
    pub fn can_replace(&self, node: NodeId) -> bool {
        let others = self.active().filter(|(id, _)| *id != node && !self.is_absent(*id));
        !self.is_absent(node) && others.count() >= self.replication_factor.into()
    }

    /// Moves the replicas of a member that has gone to the others, if there are enough of those.
    pub fn mark_absent(&mut self, node: NodeId) {
        if self.can_replace(node) {
            self.absent.insert(node);
            self.plan();
        }
    }

    /// Gives a member that has come back its share of the replicas.
    pub fn mark_present(&mut self, node: NodeId) {
        if self.absent.remove(&node) {
            self.plan();
        }
    }

    pub fn is_absent(&self, node: NodeId) -> bool {
        self.absent.contains(&node)
    }

    /// Removes members that are lost for good, and places every group on the others.
    pub fn leave_out(&mut self, lost: &BTreeSet<NodeId>) {
        self.members.retain(|node, _| !lost.contains(node));
        self.left_out.extend(lost);
        self.last_replica_id += SKIPPED_REPLICA_IDS;
        self.raise_feature_version();
        self.plan();
    }

    /// Whether the cluster was recovered without the node.
    pub fn has_left_out(&self, node: NodeId) -> bool {
        self.left_out.contains(&node)
    }

    /// Refuses a feature that some member cannot follow yet, whether or not that member is running.
    pub fn require(&self, feature: Feature) -> Result<()> {
        let Feature { name, since } = feature;
        let outdated = self.members.values().find(|member| member.supported_version < since);
        match outdated.filter(|_| self.feature_version < since) {
            Some(Member { ordinal, .. }) => Err(error!(
                WaitingForNodes,
                "node {ordinal} last ran a version that does not know {name}; finish the upgrade first"
            )),
            None => Ok(()),
        }
    }

    /// Refuses a node that supports only an older feature version than the cluster uses.
    pub fn check_supported_by(&self, supported: FeatureVersion) -> Result<()> {
        Ok(self.feature_version.check_supported_by(supported)?)
    }

    /// Sets the number of nodes and of each region's replicas, and plans the moves.
    pub fn resize(&mut self, size: u16, replication_factor: u16) {
        self.size = size;
        self.replication_factor = replication_factor;
        self.plan();
    }

    /// Records the zones of these ordinals, and plans the moves.
    pub fn set_zones(&mut self, zones: &[(u16, Label)]) {
        if zones.iter().any(|(ordinal, zone)| self.zones.get(ordinal) != Some(zone)) {
            self.zones.extend(zones.iter().cloned());
            self.plan();
        }
    }

    /// How many regions have two copies in one zone.
    pub fn regions_sharing_a_zone(&self) -> usize {
        let is_spread = |placement: &Placement| {
            placement.voters.iter().filter_map(|voter| self.zone_of(voter.node)).all_unique()
        };
        self.regions().filter(|(_, placement)| !is_spread(placement)).count()
    }

    fn zone_of(&self, node: NodeId) -> Option<&Label> {
        self.zones.get(&self.members.get(&node)?.ordinal)
    }

    /// Records that the group has exactly the voters of this `version` of its placement. It does
    /// nothing if the placement has changed since.
    pub fn settle(&mut self, group: GroupId, version: u64) {
        if let Some(placement) =
            self.placements.get_mut(&group).filter(|current| current.version == version)
        {
            placement.is_settled = true;
            placement.outgoing.clear();
        }
    }

    /// The members that should hold groups.
    pub fn active(&self) -> impl Iterator<Item = (NodeId, &Member)> {
        self.members
            .iter()
            .filter(|(_, member)| member.ordinal < self.size)
            .map(|(id, member)| (*id, member))
    }

    /// Whether the node is beyond the cluster's size, and has been drained.
    pub fn is_spare(&self, node: NodeId) -> bool {
        self.members.get(&node).is_some_and(|member| member.ordinal >= self.size)
            && self.placements.values().all(|placement| placement.replica_on(node).is_none())
    }

    /// The nodes whose ordinal is below this must keep running.
    pub fn nodes_needed(&self) -> u16 {
        let needed = self.members.iter().filter(|(id, _)| !self.is_spare(**id));
        needed.map(|(_, member)| member.ordinal + 1).fold(self.size, u16::max)
    }

    /// Whether the node was once a member and is not now. That is final, so even a lagging replica
    /// of the catalog can be trusted when it says so.
    pub fn has_removed(&self, node: NodeId) -> bool {
        self.has_issued(node.0) && !self.members.contains_key(&node)
    }

    /// Whether the replica id was given out, and is not placed on the node. That is final too.
    pub fn is_removed_from(&self, replica: ReplicaId, node: NodeId) -> bool {
        self.has_issued(replica)
            && replica != node.catalog_replica()
            && self.placements.values().all(|placement| placement.replica_on(node) != Some(replica))
    }

    /// The group's replicas on current members, including those that are yet to be created.
    pub fn replicas(&self, group: GroupId) -> Vec<PlacedReplica> {
        let replicas = self.placements.get(&group).into_iter().flat_map(Placement::replicas);
        let mut replicas: Vec<PlacedReplica> =
            replicas.filter(|replica| self.members.contains_key(&replica.node)).collect();
        if group == GroupId::Catalog {
            let all = self.members.keys().map(|&node| PlacedReplica { id: node.0, node });
            replicas.extend(all.filter(|replica| !replicas.contains(replica)).collect::<Vec<_>>());
        }
        replicas
    }

    /// The Raft membership that the group's leader should bring about.
    pub fn target_membership(&self, group: GroupId) -> Option<TargetMembership> {
        let voters = &self.placements.get(&group)?.voters;
        let members = self.replicas(group).into_iter();
        let members =
            members.filter(|replica| group == GroupId::Catalog || voters.contains(replica));
        Some(TargetMembership {
            members: members
                .map(|replica| (replica.id, self.members[&replica.node].address.clone()))
                .collect(),
            voters: voters.iter().map(|replica| replica.id).collect(),
        })
    }

    /// The placement of each region, in order.
    pub fn regions(&self) -> impl Iterator<Item = (GroupId, &Placement)> {
        self.placements.range(GroupId::Region(0)..).map(|(group, placement)| (*group, placement))
    }

    /// Raises the cluster's feature version to the newest that every member supports.
    fn raise_feature_version(&mut self) {
        let common = self.members.values().map(|member| member.supported_version).min();
        self.feature_version = self.feature_version.max(common.unwrap_or_default());
    }

    fn has_issued(&self, replica: ReplicaId) -> bool {
        replica.0 <= self.last_replica_id
    }

    fn next_replica_id(&mut self) -> ReplicaId {
        self.last_replica_id += 1;
        ReplicaId(self.last_replica_id)
    }

    /// Places every group on the active members.
    fn plan(&mut self) {
        self.absent.retain(|node| self.members.contains_key(node));
        let (mut active, absent): (Vec<_>, Vec<_>) =
            self.active().map(|(id, _)| id).partition(|id| !self.is_absent(*id));
        let missing = usize::from(self.replication_factor).saturating_sub(active.len());
        active.extend(absent.into_iter().take(missing));
        // A group of two voters stops when either fails. So a single node that is growing to three
        // or more keeps its groups to itself until the third has joined.
        let is_single = self.regions().all(|(_, placement)| placement.voters.len() == 1);
        if active.is_empty() || is_single && active.len() == 2 && self.replication_factor > 2 {
            return;
        }
        active.sort_by_key(|id| self.members[id].ordinal);
        let copies = usize::from(self.replication_factor).min(active.len());
        let catalog_voters =
            if active.len() < CATALOG_VOTERS { copies } else { copies.max(CATALOG_VOTERS) };
        let share_a_zone = |one: &NodeId, other: &NodeId| {
            self.zone_of(*one).is_some_and(|zone| self.zone_of(*other) == Some(zone))
        };
        let rank_in_zone = |index: &usize| {
            active[..*index].iter().filter(|other| share_a_zone(other, &active[*index])).count()
        };
        let voters = (0..active.len()).sorted_by_key(rank_in_zone).take(catalog_voters);
        let voters = voters.map(|index| active[index]).collect_vec();

        let nodes_of =
            |placement: &Placement| placement.voters.iter().map(|replica| replica.node).collect();
        let regions = self.regions().map(|(_, placement)| nodes_of(placement)).collect();
        let regions = spread(regions, &active, copies, share_a_zone);
        self.place(GroupId::Catalog, &voters);
        for (region, nodes) in regions.iter().enumerate() {
            self.place(GroupId::Region(region), nodes);
        }
    }

    /// Makes `nodes` the group's voters. A node that has a replica already keeps it.
    fn place(&mut self, group: GroupId, nodes: &[NodeId]) {
        let old = self.placements.get_mut(&group).map(mem::take).unwrap_or_default();
        let place_on = |&node: &NodeId| {
            let kept = old.replica_on(node).or((group == GroupId::Catalog).then_some(node.0));
            PlacedReplica { id: kept.unwrap_or_else(|| self.next_replica_id()), node }
        };
        let voters: Vec<PlacedReplica> = nodes.iter().map(place_on).collect();
        let is_same = voters.len() == old.voters.len()
            && voters.iter().all(|voter| old.voters.contains(voter));
        let placement = Placement {
            version: old.version + u64::from(!is_same),
            is_settled: old.is_settled && is_same,
            outgoing: old.replicas().filter(|replica| !voters.contains(replica)).collect(),
            voters,
        };
        self.placements.insert(group, placement);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(ordinal: u16) -> Member {
        let supported_version = FeatureVersion::SUPPORTED;
        Member { token: Uuid::new_v4(), ordinal, address: String::new(), supported_version }
    }

    fn settle_all(topology: &mut Topology) {
        for (group, placement) in topology.placements.clone() {
            topology.settle(group, placement.version);
        }
    }

    fn settled(size: u16) -> (Topology, NodeId) {
        let (mut topology, first) = Topology::founded_by(member(0), 8);
        topology.resize(size, 3);
        for ordinal in 1..size {
            topology.admit(member(ordinal));
        }
        settle_all(&mut topology);
        (topology, first)
    }

    #[test]
    fn nodes_are_needed_until_their_regions_have_settled_elsewhere() {
        let (mut topology, _) = settled(5);
        topology.resize(3, 3);
        assert_eq!(topology.nodes_needed(), 5);
        settle_all(&mut topology);
        assert_eq!(topology.nodes_needed(), 3);
    }

    #[test]
    fn no_group_gets_two_voters_unless_two_copies_were_asked_for() {
        for (size, copies) in [(3, 3), (2, 1)] {
            let (mut topology, _) = Topology::founded_by(member(0), 8);
            topology.resize(size, copies);
            topology.admit(member(1));
            assert!(topology.placements.values().all(|placement| placement.voters.len() == 1));
        }
    }

    #[test]
    fn a_node_that_lost_its_folder_gets_none_of_its_old_replicas() {
        let (mut topology, old) = settled(3);
        let old_replicas: Vec<_> = topology
            .placements
            .values()
            .filter_map(|placement| placement.replica_on(old))
            .collect();
        let again = member(0);
        let new = topology.admit(again.clone());
        assert_eq!(topology.admit(again), new);
        assert!(topology.has_removed(old) && !topology.has_removed(new));
        assert!(old_replicas.iter().all(|replica| topology.is_removed_from(*replica, new)));
        assert!(
            topology
                .placements
                .values()
                .all(|placement| placement.replica_on(new).is_some() && !placement.is_settled)
        );
    }

    #[test]
    fn an_overtaken_placement_cannot_be_settled_even_if_it_has_come_back() {
        let (mut topology, _) = settled(5);
        topology.resize(3, 3);
        let (group, placement) =
            topology.regions().find(|(_, placement)| !placement.is_settled).unwrap();
        let version = placement.version;
        topology.resize(1, 1);
        topology.resize(3, 3);
        topology.settle(group, version);
        assert!(!topology.placements[&group].outgoing.is_empty());
    }

    #[test]
    fn a_feature_waits_for_the_last_node_and_then_refuses_older_ones() {
        let old = FeatureVersion(1);
        let new = FeatureVersion(2);
        let running = |ordinal, supported_version| Member { supported_version, ..member(ordinal) };
        let (mut topology, first) = Topology::founded_by(running(0, old), 1);
        let second = topology.admit(running(1, old));

        topology.update_member(first, running(0, new));
        let refusal = topology.require(Feature::STREAM_INPUT).unwrap_err();
        assert_eq!(refusal.reason, runnel_proto::Reason::WaitingForNodes);
        assert!(refusal.message.starts_with("node 1 last ran a version"), "{refusal}");
        assert!(topology.check_supported_by(old).is_ok(), "an upgrade can still be undone");

        topology.update_member(second, running(1, new));
        assert_eq!(topology.feature_version, new);
        assert!(topology.require(Feature::STREAM_INPUT).is_ok());
        assert!(topology.check_supported_by(old).is_err());
    }

    #[test]
    fn an_old_node_stops_holding_a_feature_back_once_it_is_replaced_or_removed() {
        let old = |ordinal| Member { supported_version: FeatureVersion(1), ..member(ordinal) };
        let (mut topology, _) = Topology::founded_by(old(0), 1);
        let spare = topology.admit(old(1));
        topology.admit(member(0));
        assert_eq!(topology.feature_version, FeatureVersion(1));
        topology.remove_if_spare(spare);
        assert_eq!(topology.feature_version, FeatureVersion::SUPPORTED);
    }
}
