//! Calls the node at an address, and carries Raft's messages the same way.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bytes::Bytes;
use futures::{
    FutureExt, TryFutureExt, future,
    future::{BoxFuture, join_all},
};
use itertools::Itertools;
use parking_lot::RwLock;
use runnel_catalog::{NodeId, Topology};
use runnel_consensus::{Host, Message, ReplicaId, Reply, Timing, Transport};
use runnel_error::{Reason, Result, error};
use runnel_proto::peers::RpcRequest;
use runnel_storage::Store;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::{
    bootstrap::identity::Membership,
    network::Network,
    rpc::{self, Rpc},
    settings::ClusterSettings,
    witness::{Marks, Witness},
};

pub(crate) struct Peers {
    /// The cluster's id, which is sent with every request. Empty while this node is in no cluster.
    cluster: Bytes,
    local: Option<NodeId>,
    seeds: Vec<String>,
    network: Arc<dyn Network>,
    timing: Timing,
    /// Taken from the catalog, which follows a node to a new address. Raft's own list does not.
    addresses: RwLock<HashMap<ReplicaId, (NodeId, String)>>,
    is_leaving: AtomicBool,
    /// `None` until the node's store is open.
    witness: Option<Arc<Witness>>,
    /// Set once a peer has said that the cluster was recovered without this node.
    is_left_out: Arc<AtomicBool>,
}

/// A Raft message for one replica.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RaftMessage {
    pub(crate) to: ReplicaId,
    pub(crate) message: Message,
    pub(crate) marks: Marks,
}

impl Rpc for RaftMessage {
    const NAME: &str = "RaftMessage";
    type Response = (Reply, Marks);
}

/// Asks whether a node is in a cluster. It needs no majority, and even an empty node answers it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Discover {
    /// The caller, if it believes that it is a member.
    pub(crate) node: Option<NodeId>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum PeerState {
    Empty,
    Member,
    /// The peer is a member, and knows that the caller no longer is.
    RemovedCaller,
    /// The same, because the cluster was recovered without the caller.
    LeftOutCaller,
}

impl Rpc for Discover {
    const NAME: &str = "Discover";
    type Response = PeerState;
}

impl Peers {
    pub(crate) fn new(settings: &ClusterSettings, membership: Option<Membership>) -> Self {
        let id_of =
            |membership: Membership| Bytes::copy_from_slice(membership.cluster.id.as_bytes());
        Self {
            cluster: membership.map(id_of).unwrap_or_default(),
            local: membership.map(|membership| membership.node),
            witness: None,
            is_left_out: Arc::default(),
            seeds: settings.seeds.clone(),
            network: settings.network.clone(),
            timing: settings.timing,
            addresses: RwLock::default(),
            is_leaving: AtomicBool::new(false),
        }
    }

    /// Lets it carry Raft's messages.
    pub(crate) fn with_witness(self, witness: Arc<Witness>) -> Self {
        Self { witness: Some(witness), ..self }
    }

    /// What a replica on `store` needs in order to reach the rest of its group.
    pub(crate) fn host(self: &Arc<Self>, store: &Store) -> Host {
        Host { store: store.clone(), transport: self.clone(), timing: self.timing }
    }

    pub(crate) fn learn_addresses(&self, topology: &Topology) {
        let replicas = topology.placements.keys().flat_map(|group| topology.replicas(*group));
        let addresses = replicas.map(|replica| {
            (replica.id, (replica.node, topology.members[&replica.node].address.clone()))
        });
        *self.addresses.write() = addresses.collect();
    }

    /// From now on, every Raft reply tells the leader not to transfer leadership to this node.
    pub(crate) fn announce_leaving(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_left_out(&self) -> bool {
        self.is_left_out.load(Ordering::Relaxed)
    }

    /// Calls whichever node is at `address`.
    pub(crate) fn call<R: Rpc>(
        &self,
        address: &str,
        request: &R,
    ) -> BoxFuture<'static, Result<R::Response>> {
        self.call_node(None, address, request)
    }

    /// Fails if another node than `node` is at `address`.
    pub(crate) fn call_node<R: Rpc>(
        &self,
        node: Option<NodeId>,
        address: &str,
        request: &R,
    ) -> BoxFuture<'static, Result<R::Response>> {
        let network = self.network.clone();
        let address = address.to_owned();
        let cluster = self.cluster.clone();
        let [from, to] =
            [self.local, node].map(|node| node.map_or(0, |node| node.catalog_replica().0));
        let request = rpc::encode(request).map(|body| RpcRequest {
            cluster,
            name: R::NAME.into(),
            body,
            from,
            to,
        });
        async move { rpc::decode(&network.call(&address, request?).await?) }.boxed()
    }

    /// Calls every address behind the seeds, and gives each with what its node answered.
    pub(crate) async fn discover(&self, node: Option<NodeId>) -> Vec<(String, Result<PeerState>)> {
        let limit = self.timing.peer_timeout();
        let resolve = async |seed: &String| {
            timeout(limit, self.network.resolve(seed)).await.unwrap_or_else(|_| vec![seed.clone()])
        };
        let addresses = join_all(self.seeds.iter().map(resolve)).await.concat();
        let discover = |address: String| {
            timeout(limit, self.call(&address, &Discover { node })).map(|answer| {
                let silent = |_| Err(error!(Unavailable, "{address} does not answer"));
                let answer = answer.unwrap_or_else(silent);
                (address, answer)
            })
        };
        join_all(addresses.into_iter().unique().map(discover)).await
    }

    /// Whether any peer knows that the cluster has removed `node`. That includes leaving it out, which
    /// [`Self::is_left_out`] tells afterwards.
    pub(crate) async fn has_removed(&self, node: NodeId) -> bool {
        let answers = self.discover(Some(node)).await;
        let any_says =
            |state| answers.iter().any(|(_, answer)| answer.as_ref().ok() == Some(&state));
        self.is_left_out.fetch_or(any_says(PeerState::LeftOutCaller), Ordering::Relaxed);
        self.is_left_out() || any_says(PeerState::RemovedCaller)
    }

    fn send_to_replica(
        &self,
        to: ReplicaId,
        address: &str,
        message: Message,
    ) -> Result<impl Future<Output = Result<Reply>> + use<>> {
        let witness = self.witness.clone().filter(|_| !self.is_left_out());
        let witness = witness.ok_or_else(|| error!(Unavailable, "this node is no member"))?;
        let (node, current) = self.addresses.read().get(&to).cloned().unzip();
        let message = RaftMessage { to, message, marks: witness.marks_for(node)? };
        let reply = self.call_node(node, current.as_deref().unwrap_or(address), &message);
        let is_left_out = self.is_left_out.clone();
        Ok(async move {
            let (reply, marks) = reply.await.inspect_err(|refusal| {
                is_left_out.fetch_or(refusal.reason == Reason::Stale, Ordering::Relaxed);
            })?;
            witness.receive(marks).map(|()| reply)
        })
    }
}

impl Transport for Peers {
    fn send(
        &self,
        to: ReplicaId,
        address: &str,
        message: Message,
    ) -> BoxFuture<'static, Result<Reply, runnel_consensus::Error>> {
        let reply = future::ready(self.send_to_replica(to, address, message)).try_flatten();
        reply.map_err(|error| runnel_consensus::Error::Unavailable(error.message)).boxed()
    }

    fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::Relaxed)
    }
}
