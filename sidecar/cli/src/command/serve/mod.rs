//! `runnel serve`, which runs a storage node or a forwarder.

mod access;
pub(super) mod address;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use access::Access;
use address::{bind, peer_address, resolve, resolve_beside};
use anyhow::{Result, ensure};
use clap::Args;
use futures::future::OptionFuture;
use runnel_model::time::{Precision, parse_duration};
use runnel_node::{
    Broker, DEFAULT_MEMORY_LIMIT_BYTES, Env, ExternalBrokers, Forwarder, ForwarderListeners,
    Listeners, Node, Security, Settings, cgroup_memory_limit,
};
use runnel_telemetry::LogFormat;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;

use super::{
    connection::Connection, forward::Forward, local_path::local_path, signal::stop_signal,
};
use crate::{command::forward::size_from, output};

const SMALLEST_MEMORY_BYTES: u64 = 64 << 20;

#[derive(Args)]
#[command(after_help = "Prints its address once it is listening. RUST_LOG sets what it logs.

Examples:
  runnel serve --data data --kafka 127.0.0.1:9092
  runnel serve --data data --listen 0.0.0.0:7420 --tls-cert tls.crt --tls-key tls.key --root-password-file password")]
pub(crate) struct Serve {
    /// The data folder, which is made if it does not exist
    #[arg(long, value_name = "DIR", value_parser = local_path())]
    data: PathBuf,
    /// Where gRPC and Flight listen. Port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7420")]
    listen: String,
    /// Where HTTP listens, for writes, statements, probes and metrics [default: the port after --listen]
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<String>,
    /// Where Kafka clients connect [default: nowhere]
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "forward_to")]
    kafka: Option<String>,
    /// The address that Kafka clients are told to use for this node [default: --kafka]
    #[arg(long, value_name = "HOST:PORT", requires = "kafka", value_parser = peer_address)]
    kafka_advertise: Option<String>,
    /// Where Kafka clients connect that reach the brokers at other addresses, as through load balancers
    #[arg(long, value_name = "HOST:PORT", requires_all = ["kafka", "kafka_external_brokers"])]
    kafka_external: Option<String>,
    /// Those addresses, as a line ORDINAL HOST PORT for each node. It is read again when it changes
    #[arg(long, value_name = "FILE", requires = "kafka_external")]
    kafka_external_brokers: Option<PathBuf>,
    /// Where PostgreSQL clients connect, such as psql and Grafana [default: nowhere]
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "forward_to")]
    postgres: Option<String>,
    /// Where devices publish with MQTT [default: nowhere]
    #[arg(long, value_name = "HOST:PORT")]
    mqtt: Option<String>,
    /// The number of regions, which is fixed when the cluster is founded [default: 8]
    #[arg(long, value_name = "N")]
    regions: Option<u16>,
    /// What a bare integer time means, which is fixed likewise: ms, us or ns [default: ms]
    #[arg(long, value_name = "UNIT")]
    timestamp_precision: Option<Precision>,
    /// The peer addresses of the cluster's nodes. An empty node then waits to be admitted, or for
    /// `runnel cluster found` or `runnel restore`, instead of founding a cluster of its own
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = peer_address)]
    join: Vec<String>,
    /// This node's number in its cluster
    #[arg(long, value_name = "N", default_value = "0", requires = "join")]
    ordinal: u16,
    /// Where the other nodes connect [default: two ports after --listen]
    #[arg(long, value_name = "HOST:PORT", requires = "join")]
    peer_listen: Option<String>,
    /// The address by which the other nodes know this one [default: --peer-listen]
    #[arg(long, value_name = "HOST:PORT", requires = "join", value_parser = peer_address)]
    peer_advertise: Option<String>,
    /// The memory that the process may use. Requests wait once half of it is taken [default: the
    /// cgroup's limit, or else 1Gi]
    #[arg(long, value_name = "SIZE", value_parser = size_from::<SMALLEST_MEMORY_BYTES>)]
    memory: Option<u64>,
    /// The pause between two passes of the search for damage [default: 24h]
    #[arg(long, value_name = "DURATION", conflicts_with = "forward_to", value_parser = parse_duration)]
    scrub_interval: Option<Duration>,
    /// The form of the logs
    #[arg(long, env = LogFormat::VARIABLE, value_enum, default_value_t)]
    log_format: LogFormat,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    forward: Forward,
}

impl Serve {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        // lsm-tree is silenced because it warns of each file of a deleted keyspace that fjall has
        // already removed.
        self.log_format.install("warn,runnel=info,openraft=error,lsm_tree=error");

        allow_all_descriptors();
        let grpc = resolve(&self.listen).await?;
        self.forward.check_not_to(grpc)?;
        let http = resolve_beside(grpc, self.http.as_deref(), 1).await?;
        let peers = resolve_beside(grpc, self.peer_listen.as_deref(), 2).await?;
        [grpc, http].into_iter().try_for_each(|address| self.access.check_client_port(address))?;
        let kafka = self.optional_port(self.kafka.as_deref(), "--kafka").await?;
        let external_kafka =
            self.optional_port(self.kafka_external.as_deref(), "--kafka-external").await?;
        let postgres = self.optional_port(self.postgres.as_deref(), "--postgres").await?;
        let mqtt = self.optional_port(self.mqtt.as_deref(), "--mqtt").await?;
        let peers = match self.join.is_empty() {
            true => None,
            false => {
                self.access.check_peer_port(peers)?;
                Some(bind(peers, "--peer-listen").await?)
            }
        };
        let stop = stop_signal()?;
        let memory_bytes =
            self.memory.or_else(cgroup_memory_limit).unwrap_or(DEFAULT_MEMORY_LIMIT_BYTES);
        let env = Env::system().with_memory_limit(memory_bytes);
        let security = Security::load(&env, self.access.files()).await?;
        let precision = self.timestamp_precision.unwrap_or_default();
        if let Some(settings) = self.forward.settings(
            self.data.clone(),
            precision,
            security.clone(),
            env.clone(),
            connection,
        )? {
            let forwarder = Forwarder::open(settings).await?;
            let metrics =
                OptionFuture::from(self.forward.metrics.as_deref().map(|address| async move {
                    bind(resolve(address).await?, "--metrics").await
                }));
            let metrics = metrics.await.transpose()?;
            let (grpc, http) = self.listen(grpc, http).await?;
            runnel_node::serve_forwarder(
                forwarder,
                ForwarderListeners { grpc, http, mqtt, metrics },
                stop,
            )
            .await?;
        } else {
            let mut settings = self.settings(env.clone(), security, peers.as_ref())?;
            if let Some((listener, file)) =
                external_kafka.as_ref().zip(self.kafka_external_brokers.clone())
            {
                settings.external_brokers =
                    Some(ExternalBrokers::open(&env, listener.local_addr()?.port(), file).await?);
            }
            settings.broker = kafka
                .as_ref()
                .map(|listener| self.broker(listener.local_addr()?, &settings.cluster.address))
                .transpose()?;
            let node = Node::open(settings).await?;
            let (grpc, http) = self.listen(grpc, http).await?;
            runnel_node::serve(
                node,
                Listeners { grpc, http, kafka, external_kafka, postgres, mqtt, peers },
                stop,
            )
            .await?;
        }
        tracing::info!("stopped");
        Ok(())
    }

    /// Binds a port for clients, if its `flag` has given an address.
    async fn optional_port(
        &self,
        address: Option<&str>,
        flag: &str,
    ) -> Result<Option<TcpListener>> {
        let Some(address) = address else { return Ok(None) };
        let address = resolve(address).await?;
        self.access.check_client_port(address)?;
        let listener = bind(address, flag).await?;
        tracing::info!(address = %listener.local_addr()?, "listening for {flag}");
        Ok(Some(listener))
    }

    async fn listen(
        &self,
        grpc: SocketAddr,
        http: SocketAddr,
    ) -> Result<(TcpListener, TcpListener)> {
        let listeners = (bind(grpc, "--listen").await?, bind(http, "--http").await?);
        let grpc = listeners.0.local_addr()?;
        let http = listeners.1.local_addr()?;
        tracing::info!(%grpc, %http, data = ?self.data, "serving");
        let scheme = if self.access.has_tls() { "https" } else { "http" };
        output::stdout::print_line(format_args!("{scheme}://{grpc}"))?;
        Ok(listeners)
    }

    /// Returns the address that Kafka clients are told to use. If the node listens on all
    /// interfaces, that has the host by which its peers know it.
    fn broker(&self, bound: SocketAddr, peer_address: &str) -> Result<Broker> {
        let host_of =
            |address: &str| Some(address.rsplit_once(':')?.0.trim_matches(['[', ']']).to_owned());
        Ok(match &self.kafka_advertise {
            Some(address) => Broker {
                host: host_of(address),
                port: address.rsplit(':').next().unwrap_or_default().parse()?,
            },
            None if bound.ip().is_unspecified() => {
                Broker { host: host_of(peer_address), port: bound.port() }
            }
            None => Broker { host: Some(bound.ip().to_string()), port: bound.port() },
        })
    }

    fn settings(
        &self,
        env: Env,
        security: Security,
        peers: Option<&TcpListener>,
    ) -> Result<Settings> {
        let mut settings = Settings::new(env, &self.data, security);
        settings.scrub_interval = self.scrub_interval.unwrap_or(settings.scrub_interval);
        settings.cluster.fixed.regions = self.regions;
        settings.cluster.fixed.precision = self.timestamp_precision;
        settings.cluster.ordinal = self.ordinal;
        settings.cluster.seeds.clone_from(&self.join);
        settings.is_managed = self.access.managed;
        settings.spill_folder = Some(self.data.join("spill"));
        if let Some(address) = &self.peer_advertise {
            settings.cluster.address.clone_from(address);
        } else if let Some(address) = peers.map(TcpListener::local_addr).transpose()? {
            ensure!(
                !address.ip().is_unspecified(),
                "other nodes cannot connect to {address}; give --peer-advertise"
            );
            settings.cluster.address = address.to_string();
        }
        Ok(settings)
    }
}

/// Raises the limit on open files, since the usual soft limit of 1,024 is below the number of
/// connections that a node accepts.
fn allow_all_descriptors() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
