//! The nodes of the cluster, and which of them should hold each Raft group.
//!
//! This is only the plan. Each node opens the replicas that it gives them, and each leader moves
//! its group towards it and then marks the placement settled.

use std::{collections::BTreeMap, fmt, mem};

use runnel_consensus::{SeatId, Seating};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::spread::spread;

/// The catalog is small, so it has this many voters even if regions have fewer.
const CATALOG_VOTERS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum GroupId {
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

/// One data folder's life in the cluster. A node that has lost its folder comes back as another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct NodeId(SeatId);

impl NodeId {
    pub(crate) fn catalog_seat(self) -> SeatId {
        self.0
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    /// Made by the node itself, so that it can ask to be admitted twice.
    pub(crate) token: Uuid,
    pub(crate) ordinal: u16,
    pub(crate) address: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub(crate) id: SeatId,
    pub(crate) node: NodeId,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placement {
    /// Rises whenever the set of voters changes.
    pub(crate) version: u64,
    pub(crate) is_settled: bool,
    /// The one that should lead comes first.
    pub(crate) voters: Vec<Seat>,
    /// Earlier voters, which must keep their data until the placement has settled.
    pub(crate) outgoing: Vec<Seat>,
}

impl Placement {
    pub(crate) fn seats(&self) -> impl Iterator<Item = Seat> {
        self.voters.iter().chain(&self.outgoing).copied()
    }

    pub(crate) fn seat_on(&self, node: NodeId) -> Option<SeatId> {
        self.seats().find(|seat| seat.node == node).map(|seat| seat.id)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Topology {
    /// Nodes whose ordinal is below this hold the groups. Others drain, and are then spare.
    pub(crate) size: u16,
    pub(crate) replication_factor: u16,
    pub(crate) members: BTreeMap<NodeId, Member>,
    pub(crate) placements: BTreeMap<GroupId, Placement>,
    last_seat: u32,
}

impl Topology {
    /// A cluster of one node, and that node's id.
    pub(crate) fn founded_by(founder: Member, regions: u16) -> (Self, NodeId) {
        let groups = (0..regions.into()).map(GroupId::Region).chain([GroupId::Catalog]);
        let placements = groups.map(|group| (group, Placement::default())).collect();
        let mut topology = Self { size: 1, replication_factor: 1, placements, ..Self::default() };
        let id = topology.admit(founder);
        topology.placements.values_mut().for_each(|placement| placement.is_settled = true);
        (topology, id)
    }

    /// Gives the member the place of any other with its ordinal. That one's seats become outgoing,
    /// since Raft counts their votes until their groups have moved on.
    pub(crate) fn admit(&mut self, member: Member) -> NodeId {
        let known = self.members.iter().find(|(_, it)| it.token == member.token).map(|(id, _)| *id);
        let id = known.unwrap_or_else(|| NodeId(self.next_seat()));
        self.members.retain(|_, other| other.ordinal != member.ordinal);
        self.members.insert(id, member);
        self.plan();
        id
    }

    pub(crate) fn resize(&mut self, size: u16, replication_factor: u16) {
        (self.size, self.replication_factor) = (size, replication_factor);
        self.plan();
    }

    /// Notes that the group has the voters of that version of its placement, and no others.
    pub(crate) fn settle(&mut self, group: GroupId, version: u64) {
        if let Some(placement) = self.placements.get_mut(&group).filter(|it| it.version == version)
        {
            placement.is_settled = true;
            placement.outgoing.clear();
        }
    }

    pub(crate) fn active(&self) -> impl Iterator<Item = (NodeId, &Member)> {
        self.members.iter().filter(|(_, it)| it.ordinal < self.size).map(|(id, it)| (*id, it))
    }

    /// Whether the cluster can do without the node.
    pub(crate) fn is_spare(&self, node: NodeId) -> bool {
        self.members.get(&node).is_some_and(|it| it.ordinal >= self.size)
            && self.placements.values().all(|placement| placement.seat_on(node).is_none())
    }

    /// The nodes whose ordinal is below this must go on running.
    pub(crate) fn nodes_needed(&self) -> u16 {
        let needed = self.members.iter().filter(|(id, _)| !self.is_spare(**id));
        needed.map(|(_, member)| member.ordinal + 1).fold(self.size, u16::max)
    }

    /// Whether the node was once a member and is not now. That never changes back, so any replica
    /// of the catalog may be believed.
    pub(crate) fn has_removed(&self, node: NodeId) -> bool {
        self.has_issued(node.0) && !self.members.contains_key(&node)
    }

    /// Whether the seat was given out, and is not one that the node has. That is just as final.
    pub(crate) fn is_foreign(&self, seat: SeatId, node: NodeId) -> bool {
        self.has_issued(seat)
            && seat != node.catalog_seat()
            && self.placements.values().all(|placement| placement.seat_on(node) != Some(seat))
    }

    /// The seats that have, or should get, a replica of the group.
    pub(crate) fn seats(&self, group: GroupId) -> Vec<Seat> {
        let seats = self.placements.get(&group).into_iter().flat_map(Placement::seats);
        let mut seats: Vec<Seat> =
            seats.filter(|seat| self.members.contains_key(&seat.node)).collect();
        if group == GroupId::Catalog {
            let all = self.members.keys().map(|&node| Seat { id: node.0, node });
            seats.extend(all.filter(|seat| !seats.contains(seat)).collect::<Vec<_>>());
        }
        seats
    }

    /// What the group's leader should bring about.
    pub(crate) fn seating(&self, group: GroupId) -> Option<Seating> {
        let voters = &self.placements.get(&group)?.voters;
        let members = self.seats(group).into_iter();
        let members = members.filter(|seat| group == GroupId::Catalog || voters.contains(seat));
        Some(Seating {
            members: members
                .map(|seat| (seat.id, self.members[&seat.node].address.clone()))
                .collect(),
            voters: voters.iter().map(|seat| seat.id).collect(),
        })
    }

    pub(crate) fn regions(&self) -> impl Iterator<Item = (GroupId, &Placement)> {
        self.placements.range(GroupId::Region(0)..).map(|(group, placement)| (*group, placement))
    }

    fn has_issued(&self, seat: SeatId) -> bool {
        seat.0 <= self.last_seat
    }

    fn next_seat(&mut self) -> SeatId {
        self.last_seat += 1;
        SeatId(self.last_seat)
    }

    fn plan(&mut self) {
        let mut active: Vec<_> = self.active().map(|(id, _)| id).collect();
        // Two voters fail when either does, so one does not become two on the way to three.
        let is_single = self.regions().all(|(_, placement)| placement.voters.len() == 1);
        if active.is_empty() || is_single && active.len() == 2 && self.replication_factor > 2 {
            return;
        }
        active.sort_by_key(|id| self.members[id].ordinal);
        let copies = usize::from(self.replication_factor).min(active.len());
        let catalog_voters =
            if active.len() < CATALOG_VOTERS { copies } else { copies.max(CATALOG_VOTERS) };
        self.place(GroupId::Catalog, &active[..catalog_voters]);

        let nodes_of =
            |placement: &Placement| placement.voters.iter().map(|seat| seat.node).collect();
        let regions = self.regions().map(|(_, placement)| nodes_of(placement)).collect();
        for (region, nodes) in spread(regions, &active, copies).iter().enumerate() {
            self.place(GroupId::Region(region), nodes);
        }
    }

    fn place(&mut self, group: GroupId, nodes: &[NodeId]) {
        let old = self.placements.get_mut(&group).map(mem::take).unwrap_or_default();
        let seat = |&node: &NodeId| {
            let kept = old.seat_on(node).or((group == GroupId::Catalog).then_some(node.0));
            Seat { id: kept.unwrap_or_else(|| self.next_seat()), node }
        };
        let voters: Vec<Seat> = nodes.iter().map(seat).collect();
        let is_same =
            voters.len() == old.voters.len() && voters.iter().all(|it| old.voters.contains(it));
        let placement = Placement {
            version: old.version + u64::from(!is_same),
            is_settled: old.is_settled && is_same,
            outgoing: old.seats().filter(|seat| !voters.contains(seat)).collect(),
            voters,
        };
        self.placements.insert(group, placement);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(ordinal: u16) -> Member {
        Member { token: Uuid::new_v4(), ordinal, address: String::new() }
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
    fn a_node_that_lost_its_folder_gets_none_of_its_old_seats() {
        let (mut topology, old) = settled(3);
        let old_seats: Vec<_> =
            topology.placements.values().filter_map(|it| it.seat_on(old)).collect();
        let again = member(0);
        let new = topology.admit(again.clone());
        assert_eq!(topology.admit(again), new);
        assert!(topology.has_removed(old) && !topology.has_removed(new));
        assert!(old_seats.iter().all(|seat| topology.is_foreign(*seat, new)));
        assert!(topology.placements.values().all(|it| it.seat_on(new).is_some() && !it.is_settled));
    }

    #[test]
    fn an_overtaken_placement_cannot_be_settled_even_if_it_has_come_back() {
        let (mut topology, _) = settled(5);
        topology.resize(3, 3);
        let (group, placement) = topology.regions().find(|(_, it)| !it.is_settled).unwrap();
        let version = placement.version;
        topology.resize(1, 1);
        topology.resize(3, 3);
        topology.settle(group, version);
        assert!(!topology.placements[&group].outgoing.is_empty());
    }
}
