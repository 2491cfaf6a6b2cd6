//! The three ways in which a node starts on its data folder: it recovers the data that is there,
//! joins a cluster, or founds one.

use std::{path::Path, sync::Arc};

use runnel_error::{Result, blocking, error};
use runnel_storage::{Folder, Store};

use crate::{
    bootstrap::{
        founding::{self, Restore},
        identity::{Identity, Membership},
        recovery,
        store::open_store,
    },
    membership::scale::Admit,
    peers::{PeerState, Peers},
    settings::ClusterSettings,
};

/// A node's data folder, locked for this process. Only one of its methods may run at a time.
pub struct DataFolder {
    settings: ClusterSettings,
    folder: Arc<Folder>,
}

impl DataFolder {
    pub fn open(path: &Path, settings: ClusterSettings) -> Result<Self> {
        settings.fixed.validate()?;
        Ok(Self { settings, folder: Folder::open(path)? })
    }

    /// Opens the node whose data the folder holds, with `open`.
    ///
    /// Returns `None` if the folder is empty, or has been given up because it is damaged or the
    /// cluster has removed its node. It must then join or found a cluster.
    pub async fn recover<N, F: Future<Output = Result<N>>>(
        &self,
        open: impl FnOnce(Store, Membership) -> F,
    ) -> Result<Option<N>> {
        let identity = self.identity()?;
        identity.check_not_left_out()?;
        match identity.membership {
            Some(membership) => {
                recovery::recover(&self.settings, &self.folder, membership, open).await
            }
            None => Ok(None),
        }
    }

    /// Asks each peer that is in a cluster to admit this node, until one does.
    pub async fn join(&self) -> Result<(Store, Membership)> {
        let peers = Peers::new(&self.settings, None);
        let identity = self.identity()?;
        let admit = Admit { member: identity.member(&self.settings), fixed: self.settings.fixed };
        let mut refusal = None;
        let mut unreachable = String::new();
        for (address, answer) in peers.discover(None).await {
            match answer {
                Ok(PeerState::Member) => match peers.call(&address, &admit).await {
                    Ok(membership) => {
                        tracing::info!(cluster = %membership.cluster.id, "joined a cluster");
                        let store = self.empty_store().await?;
                        return self.record(identity, membership).map(|()| (store, membership));
                    }
                    Err(error) => refusal = Some(error),
                },
                Ok(_) => {}
                Err(error) => unreachable = format!("; {error}"),
            }
        }
        Err(refusal.unwrap_or_else(|| {
            error!(Unavailable, "no node that answers is in a cluster{unreachable}")
        }))
    }

    /// Makes this node the first of a new cluster. Every peer must answer that it is empty.
    ///
    /// `restore` is awaited only after those checks, so that a refusal does not wait for an upload.
    pub async fn found(
        &self,
        restore: impl Future<Output = Result<Option<Restore>>>,
    ) -> Result<(Store, Membership)> {
        let ordinal = self.settings.ordinal;
        if ordinal != 0 {
            return Err(error!(
                Invalid,
                "only node 0 can found a cluster, and this is node {ordinal}"
            ));
        }
        for (address, answer) in Peers::new(&self.settings, None).discover(None).await {
            if answer? != PeerState::Empty {
                return Err(error!(NameConflict, "the node at {address} is in a cluster already"));
            }
        }
        let restore = restore.await?;
        let store = self.empty_store().await?;
        let identity = self.identity()?;
        let founder = identity.member(&self.settings);
        let membership = founding::found(&self.settings, &store, founder, restore).await?;
        tracing::info!(cluster = %membership.cluster.id, "founded a cluster");
        self.record(identity, membership).map(|()| (store, membership))
    }

    fn identity(&self) -> Result<Identity> {
        Identity::read(self.settings.env(), &self.folder)
    }

    /// Writes the membership to the identity file. From then on, a restart recovers the folder's
    /// data instead of deleting it.
    fn record(&self, identity: Identity, membership: Membership) -> Result<()> {
        Identity { membership: Some(membership), ..identity }.write(&self.folder)
    }

    /// Deletes what an earlier attempt or an earlier membership has left, and opens a new store.
    async fn empty_store(&self) -> Result<Store> {
        if self.identity()?.membership.is_some() {
            return Err(error!(Internal, "the node failed to open; start it again"));
        }
        let folder = self.folder.clone();
        blocking(self.settings.env(), move || Ok(folder.discard_data()?)).await?;
        open_store(&self.settings, &self.folder, None).await
    }
}
