//! Finds the brokers: the nodes that respond and have a Kafka listener. A broker's id is its node's
//! ordinal.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use futures::future::join_all;
use itertools::Itertools;
use runnel_auth::Watched;
use runnel_catalog::{GroupId, NodeId};
use runnel_cluster::{CatalogClient, Handler, Handlers, Handles, Router, Rpc};
use runnel_consensus::Timing;
use runnel_env::{Env, Instant};
use runnel_error::{Result, error};
use runnel_listener::ConnectionState;
use serde::{Deserialize, Serialize};
use tokio::{sync::Mutex, time::timeout};
use tokio_util::sync::CancellationToken;

/// The address that a node advertises to Kafka clients.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Broker {
    /// `None` means the address at which each client has reached the node. Only that node knows it,
    /// so other nodes do not list such a broker.
    pub host: Option<String>,
    pub port: u16,
}

/// A second Kafka listener, for clients that reach the brokers at other addresses, as through load balancers.
#[derive(Clone)]
pub struct ExternalBrokers {
    port: u16,
    /// The host and the port of each broker, by its id.
    addresses: Watched<HashMap<i32, (String, u16)>>,
}

impl ExternalBrokers {
    /// `file` has a line `ORDINAL HOST PORT` for each broker. It is read again when it changes.
    pub async fn open(env: &Env, port: u16, file: PathBuf) -> Result<Self> {
        let parse_line = |line: &str| {
            let (id, host, port) = line.split_whitespace().collect_tuple()?;
            Some((id.parse().ok()?, (host.to_owned(), port.parse().ok()?)))
        };
        let parse = move |[bytes]: &[Vec<u8>; 1]| {
            let text = String::from_utf8_lossy(bytes);
            let addresses: Option<_> =
                text.lines().filter(|line| !line.trim().is_empty()).map(parse_line).collect();
            addresses.ok_or_else(|| error!(Invalid, "each line must be ORDINAL HOST PORT"))
        };
        Ok(Self { port, addresses: Watched::open(env, [file], parse).await? })
    }

    /// Those of the `brokers` that have an external address, at that address.
    fn translate(&self, brokers: &[BrokerAddress]) -> Vec<BrokerAddress> {
        let addresses = self.addresses.current();
        let translate = |broker: &BrokerAddress| {
            let (host, port) = addresses.get(&broker.id)?.clone();
            Some(BrokerAddress { host, port: port.into(), ..*broker })
        };
        brokers.iter().filter_map(translate).collect()
    }
}

/// Returns a node's advertised address, unless it has no Kafka listener or is stopping.
#[derive(Clone, Serialize, Deserialize)]
struct ReadBroker;

impl Rpc for ReadBroker {
    const NAME: &str = "ReadBroker";
    type Response = Option<Broker>;
}

/// A broker, as a metadata response lists it.
#[derive(Clone)]
pub(crate) struct BrokerAddress {
    node: NodeId,
    pub(crate) id: i32,
    pub(crate) host: String,
    pub(crate) port: i32,
}

/// The brokers, of which the first can stand in for any. There is at least one.
pub(crate) struct BrokerList(pub(crate) Vec<BrokerAddress>);

impl BrokerList {
    /// The broker to send a client to for a Raft group. It is the group's leader if that is a
    /// broker, which saves a hop, and otherwise this node.
    pub(crate) fn serving(&self, router: &Router, group: GroupId) -> &BrokerAddress {
        let leader = router.likely_leader(group);
        self.0.iter().find(|broker| Some(broker.node) == leader).unwrap_or(&self.0[0])
    }
}

/// Finds the cluster's brokers, and tells other nodes of this one. Cheap to clone.
#[derive(Clone)]
pub struct Brokers {
    env: Env,
    timing: Timing,
    router: Router,
    catalog: CatalogClient,
    ordinal: u16,
    /// `None` if this node has no Kafka listener.
    own: Option<Broker>,
    external: Option<ExternalBrokers>,
    stopping: CancellationToken,
    others: Arc<Mutex<Option<Others>>>,
}

/// When the other nodes were last called, and the brokers that responded.
type Others = (Instant, Arc<[BrokerAddress]>);

impl Brokers {
    /// `own` is this node's advertised address, if it has a Kafka listener.
    pub fn new(
        handles: &Handles,
        ordinal: u16,
        own: Option<Broker>,
        external: Option<ExternalBrokers>,
        stopping: CancellationToken,
    ) -> Self {
        let Handles { env, timing, router, catalog, .. } = handles.clone();
        Self {
            env,
            timing,
            router,
            catalog,
            ordinal,
            own,
            external,
            stopping,
            others: Arc::default(),
        }
    }

    /// Registers the RPC by which other nodes find this broker.
    pub fn register(&self, handlers: &mut Handlers) {
        handlers.register::<ReadBroker>(self);
    }

    pub(crate) async fn list(&self, connection: &ConnectionState) -> BrokerList {
        let Broker { host, port } =
            self.own.clone().unwrap_or(Broker { host: None, port: connection.local.port() });
        let host = host.unwrap_or_else(|| connection.local.ip().to_canonical().to_string());
        let own = BrokerAddress {
            node: self.router.local_node(),
            id: self.ordinal.into(),
            host,
            port: port.into(),
        };
        let all = [own].into_iter().chain(self.others().await.iter().cloned()).collect_vec();
        let external =
            self.external.as_ref().filter(|external| external.port == connection.local.port());
        BrokerList(
            external
                .map(|external| external.translate(&all))
                .filter(|found| !found.is_empty())
                .unwrap_or(all),
        )
    }

    /// The other brokers. The result is cached for one heartbeat.
    async fn others(&self) -> Arc<[BrokerAddress]> {
        let heartbeat = self.timing.heartbeat;
        let mut known = self.others.lock().await;
        if let Some((_, others)) =
            known.as_ref().filter(|(fetched_at, _)| self.env.elapsed(*fetched_at) < heartbeat)
        {
            return others.clone();
        }
        let topology = self.catalog.local().topology.clone();
        let read = async |node: NodeId, ordinal: u16| {
            let Broker { host, port } =
                timeout(heartbeat, self.router.call_node(node, ReadBroker)).await.ok()?.ok()??;
            Some(BrokerAddress { node, id: ordinal.into(), host: host?, port: port.into() })
        };
        let others = topology.active().filter(|(node, _)| *node != self.router.local_node());
        let calls: Vec<_> = others.map(|(node, member)| read(node, member.ordinal)).collect();
        let others = join_all(calls).await.into_iter().flatten().collect();
        known.insert((self.env.now(), others)).1.clone()
    }
}

impl Handler<ReadBroker> for Brokers {
    async fn handle(&self, _: ReadBroker) -> Result<Option<Broker>> {
        Ok(self.own.clone().filter(|_| !self.stopping.is_cancelled()))
    }
}
