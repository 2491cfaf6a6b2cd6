use std::{
    io::{self, IsTerminal, Write},
    net::SocketAddr,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use runnel_model::time::Precision;
use runnel_node::{Gate, Listeners, Settings};
use tokio::net::{TcpListener, lookup_host};
use tracing_subscriber::EnvFilter;

use super::stop_signal;

#[derive(Args)]
#[command(after_help = "Prints its address once it is listening. RUST_LOG sets what it logs.")]
pub(crate) struct Serve {
    /// The data folder, which is made if it does not exist
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Where gRPC and Flight listen. Port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7420")]
    listen: String,
    /// Where /healthz and /readyz listen [default: the port after --listen]
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<String>,
    /// Listen beyond loopback, although anyone who can connect can then read and change everything
    #[arg(long)]
    insecure: bool,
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
    advertise: Option<String>,
}

impl Serve {
    pub(crate) async fn run(self) -> Result<()> {
        // lsm-tree warns of each file of a deleted keyspace that fjall has removed before it.
        let filter = EnvFilter::try_from_default_env()
            .unwrap_or_else(|_| "warn,runnel=info,openraft=error,lsm_tree=error".into());
        let is_terminal = io::stderr().is_terminal();
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(io::stderr)
            .with_ansi(is_terminal)
            .init();

        let grpc = self.resolve(&self.listen).await?;
        let http = self.resolve_beside(grpc, self.http.as_deref(), 1).await?;
        let peers = self.resolve_beside(grpc, self.peer_listen.as_deref(), 2).await?;
        let peers = match self.join.is_empty() {
            true => None,
            false => Some(bind(peers, "--peer-listen").await?),
        };
        let stop = stop_signal()?;
        let gate = Gate::open(self.settings(peers.as_ref())?).await?;
        let listeners = Listeners {
            grpc: bind(grpc, "--listen").await?,
            http: bind(http, "--http").await?,
            peers,
        };

        let (grpc, http) = (listeners.grpc.local_addr()?, listeners.http.local_addr()?);
        tracing::info!(%grpc, %http, data = ?self.data, "serving");
        writeln!(io::stdout(), "http://{grpc}")?;
        runnel_node::serve(gate, listeners, stop).await?;
        tracing::info!("stopped");
        Ok(())
    }

    fn settings(&self, peers: Option<&TcpListener>) -> Result<Settings> {
        let mut settings = Settings::new(&self.data);
        (settings.regions, settings.precision) = (self.regions, self.timestamp_precision);
        (settings.ordinal, settings.join) = (self.ordinal, self.join.clone());
        if let Some(address) = &self.advertise {
            settings.address.clone_from(address);
        } else if let Some(address) = peers.map(TcpListener::local_addr).transpose()? {
            ensure!(
                !address.ip().is_unspecified(),
                "other nodes cannot connect to {address}; give --advertise"
            );
            settings.address = address.to_string();
        }
        Ok(settings)
    }

    /// The address that was given, or else the one so many ports after `grpc`.
    async fn resolve_beside(
        &self,
        grpc: SocketAddr,
        given: Option<&str>,
        ports: u16,
    ) -> Result<SocketAddr> {
        match given {
            Some(address) => self.resolve(address).await,
            None if grpc.port() == 0 => Ok(grpc),
            None => Ok(SocketAddr::new(grpc.ip(), grpc.port().wrapping_add(ports))),
        }
    }

    async fn resolve(&self, text: &str) -> Result<SocketAddr> {
        let unusable = || format!("cannot listen on {text:?}; give it as HOST:PORT");
        let address =
            lookup_host(text).await.with_context(unusable)?.next().with_context(unusable)?;
        ensure!(
            self.insecure || address.ip().is_loopback(),
            "{address} is not a loopback address, and the node has no TLS or passwords; pass --insecure to listen there anyway"
        );
        Ok(address)
    }
}

fn peer_address(text: &str) -> Result<String> {
    let is_sound = |(host, port): (&str, &str)| {
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
    };
    ensure!(
        text.rsplit_once(':').is_some_and(is_sound),
        "give it as HOST:PORT, like 10.0.0.1:7422"
    );
    Ok(text.into())
}

async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} (see {flag})"))
}
