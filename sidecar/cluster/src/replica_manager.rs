//! Opens the replicas that the catalog places on this node, and closes and deletes the others.

use std::sync::Arc;

use runnel_catalog::{GroupId, NodeId, Topology};
use runnel_consensus::{Host, ReplicaId};
use runnel_error::{Result, blocking};
use runnel_region::RegionReplica;
use runnel_storage::{Changes, Durability, Namespace, Space};
use tokio::time::sleep;

use crate::{
    bootstrap::identity::Identity, leader_loop::LeaderLoop, peers::Peers,
    region_client::ReadHistory, replicas::Replicas, router::Router,
};

/// How long the other regions may have to wait for one leader's history.
const HISTORY_HEARTBEATS: u32 = 4;
/// The prefix of the node's records of which replica it has open, followed by the region.
const OPEN_REPLICAS: &[u8] = b"open";

pub(crate) struct ReplicaManager {
    pub(crate) node: NodeId,
    pub(crate) replicas: Replicas,
    pub(crate) peers: Arc<Peers>,
    pub(crate) host: Host,
}

impl ReplicaManager {
    /// Follows every change of the topology, and starts a leader loop for each replica that it opens.
    pub(crate) async fn run(&self, leader_loop: &LeaderLoop) -> Result<()> {
        let mut catalogs = self.replicas.catalog().watch();
        loop {
            let topology = catalogs.borrow_and_update().topology.clone();
            self.peers.learn_addresses(&topology);
            let mut must_retry = false;
            for region in 0..self.replicas.region_count() {
                if self.must_keep(&leader_loop.handles.router, &topology, region).await? {
                    must_retry = true;
                } else if let Some(opened) = self.follow_placement(&topology, region).await? {
                    leader_loop.spawn(GroupId::Region(region), opened.member());
                }
            }
            self.delete_removed_replicas().await?;
            let changed = catalogs.wait_for(|catalog| !Arc::ptr_eq(&catalog.topology, &topology));
            tokio::select! {
                _ = changed => {}
                () = sleep(self.host.timing.heartbeat), if must_retry => {}
            }
        }
    }

    /// Opens the region's replica when the node starts. One that was taken from the node is opened
    /// too if it had not been given up yet, since it must first be compared with its leader.
    pub(crate) async fn reopen(&self, topology: &Topology, region: usize) -> Result<()> {
        let records = self.host.store.records(Namespace::STORE, Space::Log);
        let read = move || Ok(records.read(&open_replica_key(region))?);
        match blocking(self.host.store.env(), read).await? {
            Some(id) if topology.is_removed_from(id, self.node) => {
                self.open(region, id).await.map(drop)
            }
            _ => self.follow_placement(topology, region).await.map(drop),
        }
    }

    /// Opens or closes the region's replica as its placement says. Returns one that it has opened.
    async fn follow_placement(
        &self,
        topology: &Topology,
        region: usize,
    ) -> Result<Option<RegionReplica>> {
        let group = GroupId::Region(region);
        let placement = topology.placements.get(&group);
        let wanted = placement.and_then(|placement| placement.replica_on(self.node));
        if self.replicas.region(region).map(|replica| replica.id()) == wanted {
            return Ok(None);
        }
        // From here on the old replica's rows may be reclaimed, so no restart may open it again.
        self.record_open_replica(region, wanted).await?;
        if let Some(old) = self.replicas.replace_region(region, None) {
            tracing::info!(%group, replica = %old.id(), "giving up a replica");
            old.shut_down().await?;
        }
        let Some(id) = wanted else { return Ok(None) };
        self.open(region, id).await.map(Some)
    }

    async fn open(&self, region: usize, id: ReplicaId) -> Result<RegionReplica> {
        let replica = RegionReplica::open(&self.host, region, id).await?;
        self.replicas.replace_region(region, Some(replica.clone()));
        Ok(replica)
    }

    /// It needs no sync, because the store keeps no later write without this one.
    async fn record_open_replica(&self, region: usize, id: Option<ReplicaId>) -> Result<()> {
        let mut changes = Changes::new(Namespace::STORE, Space::Log);
        match id {
            Some(id) => changes.write(open_replica_key(region), &id)?,
            None => changes.remove(open_replica_key(region)),
        }
        Ok(self.host.store.write(changes, Durability::Visible).await?)
    }

    /// Whether a replica that is to be given up has yet to be compared with its leader. Fails if it has
    /// committed entries that the leader lacks. The node then stays out, and keeps its folder.
    async fn must_keep(&self, router: &Router, topology: &Topology, region: usize) -> Result<bool> {
        let is_removed =
            |replica: &RegionReplica| topology.is_removed_from(replica.id(), self.node);
        let Some(replica) = self.replicas.region(region).filter(is_removed) else {
            return Ok(false);
        };
        let Ok(history) =
            router.call_region_within(HISTORY_HEARTBEATS, region, &ReadHistory { region }).await
        else {
            return Ok(true);
        };
        if replica.check_history(&history).is_err() {
            Identity::leave_out(self.host.store.env(), self.host.store.folder())?;
        }
        Ok(false)
    }

    /// Deletes the records of replicas that are no longer this node's, including any that a crash
    /// left half deleted. Their rows go the next time that disk space is reclaimed.
    async fn delete_removed_replicas(&self) -> Result<()> {
        let topology = self.replicas.catalog().state().topology.clone();
        let store = self.host.store.clone();
        for namespace in blocking(self.host.store.env(), move || Ok(store.namespaces()?)).await? {
            let id = ReplicaId(namespace.0);
            let is_open = self.replicas.members().iter().any(|(_, member)| member.id() == id);
            if !is_open && topology.is_removed_from(id, self.node) {
                for space in Space::ALL {
                    self.host.store.clear(namespace, space).await?;
                }
            }
        }
        Ok(())
    }
}

fn open_replica_key(region: usize) -> Vec<u8> {
    [OPEN_REPLICAS, &(region as u16).to_be_bytes()].concat()
}
