//! From a data folder to a member of a cluster.
//!
//! A folder that has a membership is opened. An empty one waits until it is admitted by a peer, or
//! told to found a cluster, and never decides by itself that there is none.

use std::sync::Arc;

use bytes::Bytes;
use runnel_proto::{Reason, peers::AskRequest};
use runnel_storage::{Folder, Store};
use tokio::{
    sync::{Mutex, SetOnce},
    time::sleep,
};

use super::{
    Membership, Peers,
    ask::{self, Named},
    comeback::come_back,
    founding,
    identity::Identity,
    peers::{Acquaintance, Introduce},
    scale::Admit,
};
use crate::{
    Node, Settings,
    backup::BackupReader,
    error::{Result, blocking, error, spawned},
};

/// A storage node, which may not be in a cluster yet. Cheap to clone.
#[derive(Clone)]
pub struct Gate(Arc<Parts>);

struct Parts {
    settings: Settings,
    folder: Arc<Folder>,
    /// Held by whoever is bringing the node into a cluster.
    entering: Mutex<()>,
    node: SetOnce<Node>,
}

impl Gate {
    pub async fn open(settings: Settings) -> Result<Self> {
        settings.new_cluster()?;
        let folder = Folder::open(&settings.data)?;
        let gate = Self(Arc::new(Parts {
            settings,
            folder,
            entering: Mutex::default(),
            node: SetOnce::new(),
        }));
        if let Some(membership) = Identity::read(&gate.0.folder)?.membership
            && let Some(node) = come_back(&gate.0.settings, &gate.0.folder, membership).await?
        {
            gate.publish(node)?;
        }
        if gate.node().is_none() && gate.0.settings.join.is_empty() {
            gate.found(None).await?;
        }
        Ok(gate)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn node(&self) -> Option<&Node> {
        self.0.node.get()
    }

    pub(crate) fn member(&self) -> Result<&Node> {
        self.node().ok_or_else(|| error!(Unavailable, "this node has not joined a cluster yet"))
    }

    /// Asks the peers for admission until the node is in a cluster, whichever way.
    pub(crate) async fn enter(&self) -> Result<&Node> {
        let mut last_obstacle = String::new();
        loop {
            let attempt = async {
                let _turn = self.0.entering.lock().await;
                if self.node().is_none() { self.join().await } else { Ok(()) }
            };
            match attempt.await {
                Ok(()) => return Ok(self.0.node.wait().await),
                Err(error) if error.reason != Reason::Unavailable => return Err(error),
                Err(error) if error.message != last_obstacle => {
                    tracing::info!(%error, "waiting to join a cluster");
                    last_obstacle = error.message;
                }
                Err(_) => {}
            }
            tokio::select! {
                node = self.0.node.wait() => return Ok(node),
                () = sleep(self.0.settings.pace.beats(1)) => {}
            }
        }
    }

    /// Makes this node the first of a new cluster, which is empty or holds what `backup` does.
    pub(crate) async fn found(&self, backup: Option<BackupReader>) -> Result<Membership> {
        let gate = self.clone();
        spawned(async move {
            let (Parts { settings, folder, entering, .. }, peers) = (&*gate.0, gate.strangers());
            let _turn = entering.lock().await;
            if gate.node().is_some() {
                return Err(error!(NameConflict, "this node is in a cluster already"));
            }
            if settings.ordinal != 0 {
                return Err(error!(
                    Invalid,
                    "only node 0 can found a cluster, and this is node {}", settings.ordinal
                ));
            }
            for (address, answer) in peers.call_round(None).await {
                if answer? != Acquaintance::Empty {
                    return Err(error!(
                        NameConflict,
                        "the node at {address} is in a cluster already"
                    ));
                }
            }
            let (store, identity) = (gate.empty_store().await?, Identity::read(folder)?);
            let membership =
                founding::found(settings, &store, identity.member(settings), backup).await?;
            tracing::info!(cluster = %membership.cluster.id, "founded a cluster");
            gate.settle_in(store, identity, membership).await.map(|()| membership)
        })
        .await
    }

    pub(crate) async fn answer(
        &self,
        AskRequest { cluster, name, body }: AskRequest,
    ) -> Result<Bytes> {
        if self.node().is_none() && name == Introduce::NAME {
            return ask::encode(&Acquaintance::Empty);
        }
        let node = self.member()?;
        let is_newcomer = cluster.is_empty() && [Introduce::NAME, Admit::NAME].contains(&&*name);
        if !is_newcomer && cluster != node.membership.cluster.id.as_bytes()[..] {
            return Err(error!(
                Unavailable,
                "node {} is in another cluster", node.membership.ordinal
            ));
        }
        ask::dispatch(node, &name, &body).await
    }

    async fn join(&self) -> Result<()> {
        let (Parts { settings, folder, .. }, peers) = (&*self.0, self.strangers());
        let identity = Identity::read(folder)?;
        let admit = Admit {
            member: identity.member(settings),
            regions: settings.regions,
            precision: settings.precision,
        };
        let (mut refusal, mut silence) = (None, String::new());
        for (address, answer) in peers.call_round(None).await {
            match answer {
                Ok(Acquaintance::Member) => match peers.ask(&address, &admit).await {
                    Ok(membership) => {
                        tracing::info!(cluster = %membership.cluster.id, "joined a cluster");
                        return self
                            .settle_in(self.empty_store().await?, identity, membership)
                            .await;
                    }
                    Err(error) => refusal = Some(error),
                },
                Ok(_) => {}
                Err(error) => silence = format!("; {error}"),
            }
        }
        Err(refusal.unwrap_or_else(|| {
            error!(Unavailable, "no node that answers is in a cluster{silence}")
        }))
    }

    async fn settle_in(
        &self,
        store: Store,
        identity: Identity,
        membership: Membership,
    ) -> Result<()> {
        Identity { membership: Some(membership), ..identity }.write(&self.0.folder)?;
        self.publish(Node::open(&self.0.settings, store, membership).await?)
    }

    fn publish(&self, node: Node) -> Result<()> {
        self.0.node.set(node).map_err(|_| error!(Internal, "the node was opened twice"))
    }

    /// The peers, as a node that is in no cluster reaches them.
    fn strangers(&self) -> Peers {
        Peers::new(&self.0.settings, None)
    }

    async fn empty_store(&self) -> Result<Store> {
        if Identity::read(&self.0.folder)?.membership.is_some() {
            return Err(error!(Internal, "the node failed to open; start it again"));
        }
        let folder = self.0.folder.clone();
        blocking(move || Ok(folder.discard_data()?)).await?;
        open_store(&self.0.settings, &self.0.folder).await
    }
}

pub(super) async fn open_store(settings: &Settings, folder: &Arc<Folder>) -> Result<Store> {
    let (folder, options) = (folder.clone(), settings.storage.clone());
    blocking(move || Ok(Store::open(folder, options)?)).await
}
