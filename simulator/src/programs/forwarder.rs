//! A forwarder, and its connection to the cluster.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use runnel_client::{ConnectOptions, Description};
use runnel_env::Env;
use runnel_error::{Error, Reason, Result, error};
use runnel_forwarder::{Acknowledge, Acknowledgements, ForwardSettings, Forwarder, Upstream};
use runnel_model::ipc;
use runnel_node::Security;
use runnel_proto::{WriteRequest, WriteResponse};
use runnel_write::Write;
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use uuid::Uuid;

use crate::{
    disk::Volume,
    network::{FORWARDER, NODES, Network, Server},
    workload::client::write_all,
};

const BATCHES_PER_CALL: usize = 16;

pub(crate) fn run(
    env: Env,
    volume: &Volume,
    network: Network,
    acknowledge: Acknowledge,
    stop: CancellationToken,
) -> impl Future<Output = Result<()>> + use<> {
    let settings = ForwardSettings {
        data: volume.path().into(),
        // Only the calls that are passed on would use it, and the workload makes none.
        cluster: ConnectOptions::new("http://127.0.0.1:1"),
        acknowledge,
        buffer_bytes: 1 << 30,
        precision: Default::default(),
        drain_timeout: Duration::from_secs(3),
        security: Security::none(&env),
        env,
    };
    let engine = volume.engine();
    async move {
        let upstream = Arc::new(Cluster { network: network.clone(), node: Arc::default() });
        let forwarder = Forwarder::open_with(settings, Some(engine), |_| upstream).await?;
        network.listen(FORWARDER, Server::Forwarder(forwarder.clone()));
        forwarder.run(stop.cancelled()).await
    }
}

#[derive(Clone)]
struct Cluster {
    network: Network,
    /// Counts the failovers, and so picks the node.
    node: Arc<AtomicUsize>,
}

#[tonic::async_trait]
impl Upstream for Cluster {
    async fn describe(&self, _: &str) -> Result<Description> {
        Err(error!(Unavailable, "the simulated cluster describes no stream"))
    }

    async fn mqtt_routes(&self) -> Result<Vec<runnel_model::MqttRoute>> {
        Ok(Vec::new())
    }

    async fn write(
        &self,
        requests: UnboundedReceiverStream<WriteRequest>,
    ) -> Result<Acknowledgements, Status> {
        let chunks = requests.ready_chunks(BATCHES_PER_CALL);
        // Like a real call, it ends at its first failure, so that no batch overtakes a lost one.
        let responses = stream::unfold(Some((self.clone(), chunks)), async |call| {
            let (cluster, mut chunks) = call?;
            let responses = cluster.send(chunks.next().await?).await;
            let rest = responses.iter().all(Result::is_ok).then_some((cluster, chunks));
            Some((stream::iter(responses), rest))
        });
        Ok(responses.flatten().boxed())
    }

    fn failure(&self, _: Instant, status: &Status) -> Error {
        self.node.fetch_add(1, Relaxed);
        Error {
            reason: Reason::of(status).unwrap_or(Reason::Unavailable),
            message: status.message().into(),
        }
    }
}

impl Cluster {
    async fn send(&self, requests: Vec<WriteRequest>) -> Vec<Result<WriteResponse, Status>> {
        let writes: Vec<_> = requests.iter().map(decode).collect();
        let write = async |server: Server| match server.into_node().api().services.get() {
            Ok(services) => write_all(&services.ingest, writes, Duration::ZERO).await,
            Err(error) => (0, Err(error)),
        };
        let called = self.network.call(FORWARDER, self.node.load(Relaxed) % NODES, write).await;
        let (stored, outcome) = called.unwrap_or_else(|error| (0, Err(error)));
        let acknowledge = |request: &WriteRequest| {
            Ok(WriteResponse { sequence: request.sequence, set_aside_rows: 0 })
        };
        requests[..stored]
            .iter()
            .map(acknowledge)
            .chain(outcome.err().map(|error| Err(error.into())))
            .collect()
    }
}

fn decode(request: &WriteRequest) -> Write {
    Write {
        stream: request.stream.parse().unwrap(),
        writer: Uuid::from_slice(&request.writer).unwrap(),
        sequence: request.sequence,
        batch: ipc::decode(request.rows.clone()).unwrap(),
        encoded: Some(request.rows.clone()),
    }
}
