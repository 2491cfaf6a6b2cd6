//! Asking the node at an address, and carrying Raft's messages the same way.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bytes::Bytes;
use futures::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, join_all},
};
use itertools::Itertools;
use parking_lot::RwLock;
use runnel_consensus::{Host, Message, Pace, Reply, SeatId, Transport};
use runnel_proto::peers::AskRequest;
use runnel_storage::Store;
use serde::{Deserialize, Serialize};
use tokio::{net::lookup_host, time::timeout};
use uuid::Uuid;

use super::{Ask, Network, ask};
use crate::{
    Node, Settings,
    catalog::{NodeId, Topology},
    error::{Result, error},
};

pub(crate) struct Peers {
    cluster: Bytes,
    seeds: Vec<String>,
    network: Arc<dyn Network>,
    pace: Pace,
    /// From the catalog, which unlike Raft's own list follows a node to a new address.
    addresses: RwLock<HashMap<SeatId, String>>,
    is_leaving: AtomicBool,
}

impl Peers {
    pub(crate) fn new(settings: &Settings, cluster: Option<Uuid>) -> Self {
        Self {
            cluster: cluster.map_or_else(Bytes::new, |id| Bytes::copy_from_slice(id.as_bytes())),
            seeds: settings.join.clone(),
            network: settings.network.clone(),
            pace: settings.pace,
            addresses: RwLock::default(),
            is_leaving: AtomicBool::new(false),
        }
    }

    pub(crate) fn host(self: &Arc<Self>, store: &Store) -> Host {
        Host { store: store.clone(), transport: self.clone(), pace: self.pace }
    }

    pub(super) fn learn_addresses(&self, topology: &Topology) {
        let seats = topology.placements.keys().flat_map(|group| topology.seats(*group));
        *self.addresses.write() =
            seats.map(|it| (it.id, topology.members[&it.node].address.clone())).collect();
    }

    pub(super) fn announce_leaving(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
    }

    pub(super) fn ask<A: Ask>(
        &self,
        address: &str,
        ask: &A,
    ) -> BoxFuture<'static, Result<A::Answer>> {
        let (network, address) = (self.network.clone(), address.to_owned());
        let (cluster, body) = (self.cluster.clone(), ask::encode(ask));
        async move {
            let request = AskRequest { cluster, name: A::NAME.into(), body: body? };
            ask::decode(&network.ask(&address, request).await?)
        }
        .boxed()
    }

    /// Every address behind the seeds, with what its node says. A name may stand for many nodes.
    pub(super) async fn call_round(
        &self,
        node: Option<NodeId>,
    ) -> Vec<(String, Result<Acquaintance>)> {
        let resolve =
            async |seed: &String| match timeout(self.pace.silence(), lookup_host(seed)).await {
                Ok(Ok(found)) => found.map(|address| address.to_string()).collect(),
                // The attempt to connect will say what is wrong.
                _ => vec![seed.clone()],
            };
        let addresses = join_all(self.seeds.iter().map(resolve)).await.concat();
        let introduce = |address: String| {
            let answer = timeout(self.pace.silence(), self.ask(&address, &Introduce { node }));
            answer.map(|it| {
                let answer =
                    it.unwrap_or_else(|_| Err(error!(Unavailable, "{address} does not answer")));
                (address, answer)
            })
        };
        join_all(addresses.into_iter().unique().map(introduce)).await
    }
}

impl Transport for Peers {
    fn send(
        &self,
        to: SeatId,
        address: &str,
        message: Message,
    ) -> BoxFuture<'static, Result<Reply, runnel_consensus::Error>> {
        let current = self.addresses.read().get(&to).cloned();
        let reply = self.ask(current.as_deref().unwrap_or(address), &Deliver { to, message });
        reply.map_err(|error| runnel_consensus::Error::Unavailable(error.message)).boxed()
    }

    fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Deliver {
    to: SeatId,
    message: Message,
}

impl Ask for Deliver {
    type Answer = Reply;

    async fn answer(self, node: &Node) -> Result<Reply> {
        let member = node.members().into_iter().find(|(_, member)| member.seat() == self.to);
        let (_, member) =
            member.ok_or_else(|| error!(Unavailable, "seat {} is not here", self.to))?;
        Ok(member.receive(self.message).await?)
    }
}

/// Needs no majority, and is the one ask that an empty node answers.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Introduce {
    node: Option<NodeId>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Acquaintance {
    Empty,
    Member,
    /// A member, which knows that the node that asks is no longer one.
    HasRemovedYou,
}

impl Ask for Introduce {
    type Answer = Acquaintance;

    async fn answer(self, node: &Node) -> Result<Acquaintance> {
        match self.node.is_some_and(|asker| node.catalog.state().topology.has_removed(asker)) {
            true => Ok(Acquaintance::HasRemovedYou),
            false => Ok(Acquaintance::Member),
        }
    }
}
