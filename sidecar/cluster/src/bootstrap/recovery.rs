//! Starts from a folder that has a membership, but may be damaged or no longer wanted.
//!
//! A node that finds damage notes it in the folder. At its next start it asks whether every group
//! has a majority without it. If so it empties the folder and joins under a new id. No replica id
//! is used twice, so a replica that has lost its log can never vote again under its old id.

use std::sync::Arc;

use runnel_catalog::NodeId;
use runnel_error::{Result, error};
use runnel_proto::Reason;
use runnel_storage::{Folder, Store};
use tokio::time::{sleep, timeout};

use crate::{
    bootstrap::{
        identity::{Identity, Membership},
        store::open_store,
    },
    membership::survey::CheckRebuild,
    peers::{PeerState, Peers},
    settings::ClusterSettings,
};

/// Opens the folder's node with `open`. Returns `None` if it has given up the folder's data instead.
pub(crate) async fn recover<N, F: Future<Output = Result<N>>>(
    settings: &ClusterSettings,
    folder: &Arc<Folder>,
    membership: Membership,
    open: impl FnOnce(Store, Membership) -> F,
) -> Result<Option<N>> {
    settings.fixed.check_against(membership.cluster, "the data folder")?;
    if membership.ordinal != settings.ordinal {
        return Err(error!(
            IncompatibleChange,
            "the data folder is that of node {}, not node {}", membership.ordinal, settings.ordinal
        ));
    }
    let peers = Peers::new(settings, Some(membership));
    let give_up_data = || Identity::renew(settings.env(), folder);
    if let Some(damage) = folder.take_earlier_damage()?
        && may_rebuild(settings, &peers, membership).await
    {
        tracing::warn!(damage, "emptying the data folder, to rebuild it from the other nodes");
        return give_up_data().map(|_| None);
    }
    // The watchdog would notice a removal later anyway. Asking now only saves a restart, so it may
    // delay the start by one heartbeat at most.
    if timeout(settings.timing.heartbeat, peers.has_removed(membership.node)).await == Ok(true) {
        if peers.is_left_out() {
            Identity::leave_out(settings.env(), folder)?;
        }
        tracing::info!("emptying the data folder, since the cluster has gone on without it");
        return give_up_data().map(|_| None);
    }

    let opened = async {
        // An empty store would vote as if it had never promised anything.
        if !folder.has_data()? {
            return Err(error!(Damaged, "the data folder has lost its database"));
        }
        let store = open_store(settings, folder, Some(membership.node.catalog_replica())).await?;
        open(store, membership).await
    };
    match opened.await {
        Ok(node) => Ok(Some(node)),
        Err(error)
            if (error.reason == Reason::Damaged || folder.damage().is_some())
                && may_rebuild(settings, &peers, membership).await =>
        {
            give_up_data()?;
            // What failed to open may still hold files, so the next process empties the folder.
            Err(error!(
                Damaged,
                "{error}; the node will rebuild from its peers when it is started again"
            ))
        }
        Err(error) => Err(error),
    }
}

/// Whether the cluster can do without this node's data. It keeps asking for a while, because the
/// groups that this node led need an election before they can tell.
async fn may_rebuild(settings: &ClusterSettings, peers: &Peers, membership: Membership) -> bool {
    let deadline = settings.env().now() + settings.timing.peer_timeout() * 3;
    let obstacle = loop {
        match check_rebuild(peers, membership.node).await {
            Ok(()) => return true,
            Err(obstacle) if settings.seeds.is_empty() || settings.env().now() >= deadline => {
                break obstacle;
            }
            Err(_) => sleep(settings.timing.heartbeat).await,
        }
    };
    tracing::warn!(%obstacle, "the damaged data folder cannot be rebuilt from other nodes");
    false
}

/// Succeeds if any peer says that the cluster can do without the node's data. The peers are found by
/// the seeds, since the node's own catalog may be an old copy that names none of them.
pub(crate) async fn check_rebuild(peers: &Peers, node: NodeId) -> Result<()> {
    let mut obstacle = error!(Unavailable, "no other node answers");
    let answers = peers.discover(None).await.into_iter();
    for (address, _) in answers.filter(|(_, answer)| matches!(answer, Ok(PeerState::Member))) {
        match peers.call(&address, &CheckRebuild { node }).await {
            Ok(()) => return Ok(()),
            Err(error) => obstacle = error,
        }
    }
    Err(obstacle)
}
