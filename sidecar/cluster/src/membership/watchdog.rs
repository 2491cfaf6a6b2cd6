//! Keeps the catalog's record of this node true, and stops a node that may not go on.

use std::sync::Arc;

use runnel_catalog::{FeatureVersion, GroupId, Member};
use runnel_error::{Result, error};
use tokio::time::sleep;

use crate::{
    bootstrap::{identity::Identity, recovery::check_rebuild},
    handles::Handles,
    membership::{health::Health, scale::UpdateMember},
    peers::Peers,
};

const CHECK_HEARTBEATS: u32 = 4;

#[derive(Clone)]
pub(crate) struct Watchdog {
    pub(crate) handles: Handles,
    pub(crate) peers: Arc<Peers>,
    pub(crate) health: Health,

    /// Where this node listens for its peers now.
    pub(crate) address: String,
}

impl Watchdog {
    /// Ends only with the reason for which the node must exit.
    pub(crate) async fn run(self) -> Result<()> {
        loop {
            self.check_not_removed().await?;
            self.handles.catalog.local().topology.check_supported_by(FeatureVersion::SUPPORTED)?;
            if let Err(error) = self.update_member().await {
                tracing::warn!(%error, "cannot announce the node's address and version");
            }
            self.check_not_damaged().await?;
            sleep(self.handles.timing.heartbeats(CHECK_HEARTBEATS)).await;
        }
    }

    /// A node that the cluster has removed gives up its data, and joins as a new one at its next start.
    async fn check_not_removed(&self) -> Result<()> {
        let Handles { env, router, catalog, replicas, store, .. } = &self.handles;
        let node = router.local_node();
        // A removed node gets no more of the catalog's log, so it may have to ask.
        let is_removed = self.peers.is_left_out()
            || catalog.local().topology.has_removed(node)
            || !replicas.catalog().is_connected() && self.peers.has_removed(node).await;
        if !is_removed {
            return Ok(());
        }
        if self.peers.is_left_out() || catalog.local().topology.has_left_out(node) {
            return Identity::leave_out(env, store.folder());
        }
        Identity::renew(env, store.folder())?;
        Err(error!(
            Stale,
            "the cluster has gone on without this node; it will join anew when it is started again"
        ))
    }

    /// This goes through the leader. A node at a new address gets no replication until the catalog
    /// has that address, so it could not run the transaction itself.
    async fn update_member(&self) -> Result<()> {
        let Handles { router, catalog, .. } = &self.handles;
        let node = router.local_node();
        let Some(recorded) = catalog.local().topology.members.get(&node).cloned() else {
            return Ok(());
        };
        let member = Member {
            address: self.address.clone(),
            supported_version: FeatureVersion::SUPPORTED,
            ..recorded
        };
        if member == recorded {
            return Ok(());
        }
        router.call_leader_once(GroupId::Catalog, &UpdateMember { node, member }).await
    }

    /// A damaged node exits only if the cluster can do without it. Its next start empties the folder.
    async fn check_not_damaged(&self) -> Result<()> {
        let Some(damage) = self.handles.store.folder().damage() else { return Ok(()) };
        if check_rebuild(&self.peers, self.handles.router.local_node()).await.is_err() {
            return Ok(());
        }
        self.health.leave().await;
        Err(error!(
            Damaged,
            "the stored data is damaged: {damage}; the node will rebuild from its peers when it is started again"
        ))
    }
}
