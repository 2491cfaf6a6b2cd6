//! The nodes that answer and have a Kafka listener. A broker's id is its node's ordinal.

use std::{sync::Arc, time::Instant};

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::{sync::Mutex, time::timeout};

use crate::{
    Node,
    catalog::{GroupId, NodeId},
    cluster::Ask,
    error::Result,
    protocol::link::Link,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Broker {
    /// None for the address at which a client has reached the node, which only that node knows.
    pub host: Option<String>,
    pub port: u16,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadBroker;

impl Ask for ReadBroker {
    type Answer = Option<Broker>;

    async fn answer(self, node: &Node) -> Result<Option<Broker>> {
        Ok(node.settings.broker.clone().filter(|_| !node.stopping.is_cancelled()))
    }
}

#[derive(Clone)]
pub(super) struct Listed {
    node: NodeId,
    pub(super) id: i32,
    pub(super) host: String,
    pub(super) port: i32,
}

/// This node first.
pub(super) struct Listing(pub(super) Vec<Listed>);

impl Listing {
    /// The group's leader if it is listed, which spares a hop, and else this node.
    pub(super) fn serving(&self, node: &Node, group: GroupId) -> &Listed {
        let leader = node.likely_leader(group);
        self.0.iter().find(|broker| Some(broker.node) == leader).unwrap_or(&self.0[0])
    }
}

/// The other nodes' last answers.
#[derive(Default)]
pub(super) struct Brokers(Mutex<Option<(Instant, Arc<[Listed]>)>>);

impl Brokers {
    pub(super) async fn list(&self, node: &Node, link: &Link) -> Listing {
        let Broker { host, port } =
            node.settings.broker.clone().unwrap_or(Broker { host: None, port: link.local.port() });
        let host = host.unwrap_or_else(|| link.local.ip().to_canonical().to_string());
        let own = Listed {
            node: node.membership.node,
            id: node.settings.ordinal.into(),
            host,
            port: port.into(),
        };
        Listing([own].into_iter().chain(self.others(node).await.iter().cloned()).collect())
    }

    async fn others(&self, node: &Node) -> Arc<[Listed]> {
        let (mut known, beat) = (self.0.lock().await, node.pace().beats(1));
        if let Some((_, others)) = known.as_ref().filter(|(since, _)| since.elapsed() < beat) {
            return others.clone();
        }
        let topology = node.catalog.state().topology.clone();
        let ask = async |id: NodeId, ordinal: u16| {
            let Broker { host, port } =
                timeout(beat, node.ask_node(id, ReadBroker)).await.ok()?.ok()??;
            Some(Listed { node: id, id: ordinal.into(), host: host?, port: port.into() })
        };
        let others = topology.active().filter(|(id, _)| *id != node.membership.node);
        let asks: Vec<_> = others.map(|(id, member)| ask(id, member.ordinal)).collect();
        let others = join_all(asks).await.into_iter().flatten().collect();
        known.insert((Instant::now(), others)).1.clone()
    }
}
