//! A storage node, and its end of the network between nodes.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use rand::Rng;
use runnel_consensus::Timing;
use runnel_env::Env;
use runnel_error::{Error, Reason, Result, error};
use runnel_node::{Node, Security, Settings};
use runnel_proto::peers::RpcRequest;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    disk::Volume,
    history,
    network::{Network, Server},
};

pub(crate) const REGIONS: u16 = 3;
const SCRUB_INTERVAL: Duration = Duration::from_secs(4);
/// The longest that the second copy of a message takes.
const LONGEST_ECHO: Duration = Duration::from_secs(8);

/// The settings of the node on `host`, whose cluster is on the hosts `peers`.
pub(crate) fn settings(
    host: usize,
    peers: Range<usize>,
    env: Env,
    volume: &Volume,
    network: &Network,
    timing: Timing,
) -> Settings {
    let mut settings = Settings::new(env.clone(), volume.path(), Security::none(&env));
    settings.scrub_interval = SCRUB_INTERVAL;
    let cluster = &mut settings.cluster;
    cluster.fixed.regions = Some(REGIONS);
    cluster.ordinal = (host - peers.start) as u16;
    cluster.address = host.to_string();
    cluster.seeds = peers.map(|peer| peer.to_string()).collect();
    cluster.timing = timing;
    cluster.network =
        Arc::new(PeerNetwork { host, network: network.clone(), connections: Mutex::default() });
    cluster.storage.engine = Some(volume.engine());
    settings
}

pub(crate) async fn run(
    host: usize,
    settings: Settings,
    network: Network,
    stop: CancellationToken,
) -> Result<()> {
    let node = Node::open(settings).await?;
    network.listen(host, Server::Node(node.clone()));
    let outcome = tokio::select! {
        failure = node.run() => Err(failure),
        () = async { stop.cancelled().await; node.leave().await } => Ok(()),
    };
    match node.cluster() {
        Some(cluster) => outcome.and(cluster.shut_down().await),
        None => outcome,
    }
}

impl Server {
    pub(crate) fn into_node(self) -> Node {
        let Self::Node(node) = self else { panic!("the forwarder is called as a node") };
        node
    }
}

/// Like the real one, it resolves a name only to connect, and keeps the connection until it fails.
struct PeerNetwork {
    host: usize,
    network: Network,
    /// The host that each name has led to.
    connections: Mutex<BTreeMap<usize, usize>>,
}

#[tonic::async_trait]
impl runnel_cluster::Network for PeerNetwork {
    async fn resolve(&self, name: &str) -> Vec<String> {
        vec![name.into()]
    }

    async fn call(&self, address: &str, request: RpcRequest) -> Result<Bytes> {
        let name =
            address.parse().map_err(|_| error!(Unavailable, "there is no host {address:?}"))?;
        let to = *self.connections.lock().entry(name).or_insert_with(|| self.look_up(name));
        history::record(&[self.host as u8, to as u8]);
        history::record(&request.body);
        tracing::trace!(to, request.name, "calling");
        self.perhaps_repeat(to, &request);

        let serve = async |server: Server| server.into_node().peer_server().serve(request).await;
        let failure = match self.network.call(self.host, to, serve).await {
            Ok(Ok(response)) => {
                history::record(&response);
                return Ok(response);
            }
            Ok(Err(status)) => match Reason::of(&status) {
                Some(reason) => return Err(Error { reason, message: status.message().into() }),
                None => error!(Unavailable, "cannot reach {address}: {}", status.message()),
            },
            Err(broken) => broken,
        };
        self.connections.lock().remove(&name);
        Err(failure)
    }
}

impl PeerNetwork {
    fn look_up(&self, name: usize) -> usize {
        match self.network.links().faults.swapped {
            Some([one, other] | [other, one]) if name == one => other,
            _ => name,
        }
    }

    fn perhaps_repeat(&self, to: usize, request: &RpcRequest) {
        let mut links = self.network.links();
        let repeats = links.faults.repeats;
        if !links.random.random_bool(repeats) {
            return;
        }
        let delay = LONGEST_ECHO.mul_f64(links.random.random::<f64>().powi(3));
        drop(links);
        let request = request.clone();
        drop(self.network.send(self.host, to, async move |server: Server| {
            tokio::spawn(async move {
                sleep(delay).await;
                server.into_node().peer_server().serve(request).await
            });
        }));
    }
}
