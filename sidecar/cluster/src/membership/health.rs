//! Whether this node is fit to serve, and how it leaves.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::future::join_all;
use itertools::Itertools;
use runnel_catalog::{FeatureVersion, GroupId};
use runnel_consensus::Transport;
use runnel_error::{Error, Result, error};
use tokio::time::{sleep, timeout};

use crate::{handles::Handles, peers::Peers};

/// A stopping node goes on serving for this long, while Kubernetes takes it out of its Service.
const LINGER_HEARTBEATS: u32 = 4;
/// A stopping node gives up on transferring its leaderships after this long.
const TRANSFER_HEARTBEATS: u32 = 20;

/// This node's readiness, and the handover of its leaderships when it stops. Cheap to clone.
#[derive(Clone)]
pub struct Health {
    handles: Handles,
    peers: Arc<Peers>,
    /// Never cleared. Otherwise a region that moves would make all its new nodes unready at once.
    has_caught_up: Arc<AtomicBool>,
}

impl Health {
    pub(crate) fn new(handles: Handles, peers: Arc<Peers>) -> Self {
        Self { handles, peers, has_caught_up: Arc::default() }
    }

    /// The readiness probe. If it passes, this node can take requests, and has caught up far enough
    /// for a rolling update to stop the next node.
    pub fn check_ready(&self) -> Result<()> {
        if self.peers.is_leaving() {
            Err(error!(Unavailable, "the node is stopping"))
        } else if !self.handles.replicas.catalog().is_connected() {
            Err(error!(Unavailable, "the node cannot reach a majority of the cluster"))
        } else if !self.has_caught_up.load(Ordering::Relaxed) {
            Err(error!(Unavailable, "the node is catching up"))
        } else {
            Ok(())
        }
    }

    /// Rows that the cluster has lost and this node keeps, or else damage, or else a full disk.
    pub(crate) fn problem(&self) -> Option<Error> {
        let Handles { store, replicas, .. } = &self.handles;
        let members = replicas.members().into_iter();
        let diverged = members
            .filter(|(_, member)| member.divergence().is_some())
            .map(|(group, _)| group)
            .join(", ");
        if !diverged.is_empty() {
            return Some(error!(
                Damaged,
                "it keeps acknowledged changes to {diverged} that the other nodes have lost, as after a restore of an older volume; `runnel cluster recover` says how to keep them or give them up"
            ));
        }
        let damage = store.damage().map(runnel_storage::Error::Damaged);
        damage.or_else(|| store.check_space().err()).map(Error::from)
    }

    /// Prepares to stop, by transferring every leadership that another node can take.
    pub async fn leave(&self) {
        let Handles { env, timing, catalog, replicas, .. } = &self.handles;
        self.peers.announce_leaving();
        if catalog.local().topology.members.len() <= 1 {
            return;
        }
        let transfer_all = async {
            // Until the peers have heard that this node is leaving, one may still hand it a leadership.
            let earliest_end = env.now() + timing.heartbeats(LINGER_HEARTBEATS);
            loop {
                let transfers = replicas
                    .members()
                    .into_iter()
                    .map(|(group, _)| self.transfer_leadership(group));
                if !join_all(transfers).await.contains(&true) && env.now() >= earliest_end {
                    break;
                }
                sleep(timing.heartbeat / 10).await;
            }
        };
        let _ = timeout(timing.heartbeats(TRANSFER_HEARTBEATS), transfer_all).await;
    }

    /// Tries to make another node lead the group. Returns whether another attempt could do any good.
    pub(crate) async fn transfer_leadership(&self, group: GroupId) -> bool {
        let Ok(leadership) = self.handles.replicas.leadership(group) else { return false };
        let replicas = self.handles.catalog.local().topology.replicas(group);
        let voters = leadership.voters();
        let targets: Vec<_> =
            replicas.iter().map(|replica| replica.id).filter(|id| voters.contains(id)).collect();
        let _ = leadership.transfer_to(&targets).await;
        targets
            .iter()
            .any(|target| leadership.health_of(*target).is_some_and(|health| !health.cannot_lead))
    }

    /// Waits until the node's replicas are up to date, and then lets it become ready.
    pub(crate) async fn catch_up(self) {
        while !self.is_up_to_date().await.unwrap_or(false) {
            sleep(self.handles.timing.heartbeat / 5).await;
        }
        self.has_caught_up.store(true, Ordering::Relaxed);
    }

    async fn is_up_to_date(&self) -> Result<bool> {
        let node = self.handles.router.local_node();
        let topology = self.handles.catalog.current().await?.topology.clone();
        // The node is not ready until the catalog has the feature version that it supports. So once
        // every node is ready after an upgrade, the new features can be used.
        if topology
            .members
            .get(&node)
            .is_some_and(|member| member.supported_version != FeatureVersion::SUPPORTED)
        {
            return Ok(false);
        }
        let placements = topology.placements.iter();
        let voting = placements
            .filter(|(_, placement)| placement.voters.iter().any(|voter| voter.node == node));
        Ok(!join_all(voting.map(|(group, _)| self.is_in_sync(*group))).await.contains(&false))
    }

    async fn is_in_sync(&self, group: GroupId) -> bool {
        let Handles { timing, replicas, regions, .. } = &self.handles;
        let Some(member) = replicas.member(group) else { return false };
        let GroupId::Region(region) = group else { return member.is_voter() };
        match regions.current_end(region).await {
            Ok(end) => {
                timeout(timing.heartbeats(2), member.wait_applied(end)).await.is_ok()
                    && member.is_voter()
            }
            // The region has no leader to catch up with. If the node stayed unready for that,
            // clients could not reach the other regions through it.
            Err(_) => true,
        }
    }
}
