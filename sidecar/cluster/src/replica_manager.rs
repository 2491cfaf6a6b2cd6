//! Opens the replicas that the catalog places on this node, and closes and deletes the others.

use std::sync::Arc;

use runnel_catalog::{GroupId, NodeId, Topology};
use runnel_consensus::{Host, ReplicaId};
use runnel_error::{Result, blocking};
use runnel_region::RegionReplica;
use runnel_storage::Space;
use tokio::time::sleep;

use crate::{
    bootstrap::identity::Identity, leader_loop::LeaderLoop, peers::Peers,
    region_client::ReadHistory, replicas::Replicas, router::Router,
};

/// How long the other regions may have to wait for one leader's history.
const HISTORY_HEARTBEATS: u32 = 4;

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
                changed = changed => if changed.is_err() { return Ok(()) },
                () = sleep(self.host.timing.heartbeat), if must_retry => {}
            }
        }
    }

    /// Opens or closes the region's replica as its placement says. Returns one that it has opened.
    pub(crate) async fn follow_placement(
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
        if let Some(old) = self.replicas.replace_region(region, None) {
            tracing::info!(%group, replica = %old.id(), "giving up a replica");
            old.shut_down().await?;
        }
        let Some(id) = wanted else { return Ok(None) };
        let replica = RegionReplica::open(&self.host, region, id).await?;
        self.replicas.replace_region(region, Some(replica.clone()));
        Ok(Some(replica))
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
