//! How full the cluster's disks are, and which regions can still take rows.

use runnel_catalog::{GroupId, NodeId, Topology};
use runnel_consensus::Leadership;
use runnel_error::{Error, Result, error};
use runnel_storage::Fullness;
use serde::{Deserialize, Serialize};

/// The disks as the catalog's leader knows them. Only that node hears from all the others.
#[derive(Clone, Serialize, Deserialize)]
pub struct Disks {
    /// The nodes that are short of space.
    full: Vec<(NodeId, Fullness)>,
    silent: Vec<NodeId>,
    /// What new rows may still take of the fullest disk that has any room.
    pub least_room_bytes: u64,
}

impl Disks {
    pub(crate) fn of(topology: &Topology, leadership: &Leadership) -> Self {
        let mut disks = Self { full: Vec::new(), silent: Vec::new(), least_room_bytes: 0 };
        let mut rooms = Vec::new();
        for node in topology.members.keys().copied().filter(|node| !topology.is_spare(*node)) {
            match leadership.health_of(node.catalog_replica()).map(|health| health.space) {
                None => disks.silent.push(node),
                Some(space) if space.is_full() => disks.full.push((node, space.fullness)),
                Some(space) => rooms.push(space.available_bytes),
            }
        }
        Self { least_room_bytes: rooms.into_iter().min().unwrap_or(0), ..disks }
    }

    pub(crate) fn is_any_full(&self) -> bool {
        !self.full.is_empty()
    }

    /// Fails if the node's disk has reached `limit`.
    pub(crate) fn check_node(
        &self,
        topology: &Topology,
        node: NodeId,
        limit: Fullness,
    ) -> Result<()> {
        match self.full.iter().any(|(full, fullness)| *full == node && *fullness >= limit) {
            true => Err(nearly_full(topology, node)),
            false => Ok(()),
        }
    }

    /// Fails if the disks that have reached `limit` leave the region without a majority. A minority
    /// may be full: it falls behind, and catches up once it has room.
    pub(crate) fn check_region(
        &self,
        topology: &Topology,
        region: usize,
        limit: Fullness,
    ) -> Result<()> {
        let Some(placement) = topology.placements.get(&GroupId::Region(region)) else {
            return Ok(());
        };
        let voters = || placement.voters.iter().map(|voter| voter.node);
        let check = |node| self.check_node(topology, node, limit);
        let with_room = voters().filter(|node| check(*node).is_ok() && !self.silent.contains(node));
        match with_room.count() * 2 > placement.voters.len() {
            true => Ok(()),
            false => voters().try_for_each(check),
        }
    }
}

fn nearly_full(topology: &Topology, node: NodeId) -> Error {
    let ordinal = topology.members.get(&node).map_or(0, |member| member.ordinal);
    error!(DiskFull, "the disk of node {ordinal} is nearly full; grow it, or delete a stream")
}
