//! Starting on a folder that has a membership, but may be damaged or no longer wanted.

use std::{sync::Arc, time::Instant};

use runnel_proto::Reason;
use runnel_storage::Folder;
use tokio::time::{sleep, timeout};

use super::{
    Membership, Peers, gate::open_store, identity::Identity, peers::Acquaintance,
    survey::CheckRebuild,
};
use crate::{
    Node, Settings,
    error::{Result, error},
};

/// Opens the folder's node, or else empties the folder if the cluster can do without it.
pub(super) async fn come_back(
    settings: &Settings,
    folder: &Arc<Folder>,
    membership: Membership,
) -> Result<Option<Node>> {
    settings.check(membership.cluster, "the data folder")?;
    if membership.ordinal != settings.ordinal {
        return Err(error!(
            IncompatibleChange,
            "the data folder is that of node {}, not node {}", membership.ordinal, settings.ordinal
        ));
    }
    let peers = Peers::new(settings, Some(membership.cluster.id));
    if let Some(damage) = folder.take_earlier_damage()?
        && may_rebuild(settings, &peers, membership).await
    {
        tracing::warn!(damage, "emptying the data folder, to rebuild it from the other nodes");
        return Identity::renew(folder).map(|_| None);
    }
    // This only spares a restart: a node that runs finds out too. So it may not delay one.
    let round = timeout(settings.pace.beats(1), peers.call_round(Some(membership.node))).await;
    if round.iter().flatten().any(|(_, answer)| matches!(answer, Ok(Acquaintance::HasRemovedYou))) {
        tracing::info!("emptying the data folder, since the cluster has gone on without it");
        return Identity::renew(folder).map(|_| None);
    }

    let opened = async {
        // An empty store would vote as if it had never promised anything.
        if !folder.has_data()? {
            return Err(error!(Damaged, "the data folder has lost its database"));
        }
        Node::open(settings, open_store(settings, folder).await?, membership).await
    };
    match opened.await {
        Ok(node) => Ok(Some(node)),
        Err(error)
            if (error.reason == Reason::Damaged || folder.damage().is_some())
                && may_rebuild(settings, &peers, membership).await =>
        {
            Identity::renew(folder)?;
            // What failed to open may still hold files, so another process does the rest.
            Err(error!(
                Damaged,
                "{error}; the node will rebuild from its peers when it is started again"
            ))
        }
        Err(error) => Err(error),
    }
}

/// The groups that this node led may need an election before they can tell.
async fn may_rebuild(settings: &Settings, peers: &Peers, membership: Membership) -> bool {
    let started = Instant::now();
    let mut obstacle = error!(Unavailable, "no other node answers");
    while !settings.join.is_empty() && started.elapsed() < settings.pace.silence() * 3 {
        let round = peers.call_round(None).await.into_iter();
        for (address, _) in round.filter(|(_, answer)| matches!(answer, Ok(Acquaintance::Member))) {
            match peers.ask(&address, &CheckRebuild { node: membership.node }).await {
                Ok(()) => return true,
                Err(error) => obstacle = error,
            }
        }
        sleep(settings.pace.beats(1)).await;
    }
    tracing::warn!(%obstacle, "the damaged data folder cannot be rebuilt from other nodes");
    false
}
