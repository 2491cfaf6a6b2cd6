use std::{
    io::{self, IsTerminal, Write},
    net::SocketAddr,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use runnel_model::time::Precision;
use runnel_node::{Listeners, Node, Settings};
use tokio::net::{TcpListener, lookup_host};
use tracing_subscriber::EnvFilter;

use super::stop_signal;

#[derive(Args)]
#[command(after_help = "Prints its address once it is serving. RUST_LOG sets what it logs.")]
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
    /// The number of regions, which is fixed when the data folder is made [default: 8]
    #[arg(long, value_name = "N")]
    regions: Option<u16>,
    /// What a bare integer time means, which is fixed likewise: ms, us or ns [default: ms]
    #[arg(long, value_name = "UNIT")]
    timestamp_precision: Option<Precision>,
}

impl Serve {
    pub(crate) async fn run(self) -> Result<()> {
        let filter = EnvFilter::try_from_default_env()
            .unwrap_or_else(|_| "warn,runnel=info,openraft=error".into());
        let is_terminal = io::stderr().is_terminal();
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(io::stderr)
            .with_ansi(is_terminal)
            .init();

        let grpc = self.resolve(&self.listen).await?;
        let http = match &self.http {
            Some(address) => self.resolve(address).await?,
            None if grpc.port() == 0 => grpc,
            None => SocketAddr::new(grpc.ip(), grpc.port().wrapping_add(1)),
        };
        let stop = stop_signal()?;
        let settings = Settings {
            regions: self.regions,
            precision: self.timestamp_precision,
            ..Settings::new(&self.data)
        };
        let node = Node::open(settings).await?;
        let listeners =
            Listeners { grpc: bind(grpc, "--listen").await?, http: bind(http, "--http").await? };

        let (grpc, http) = (listeners.grpc.local_addr()?, listeners.http.local_addr()?);
        tracing::info!(%grpc, %http, data = ?self.data, "serving");
        writeln!(io::stdout(), "http://{grpc}")?;
        runnel_node::serve(node, listeners, stop).await?;
        tracing::info!("stopped");
        Ok(())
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

async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} (see {flag})"))
}
