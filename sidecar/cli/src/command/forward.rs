//! The flags that make `runnel serve` a forwarder.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use runnel_model::{
    limits::SMALLEST_BUFFER_BYTES,
    time::{Precision, parse_duration},
};
use runnel_node::{Acknowledge, Env, ForwardSettings, Security};

use super::connection::Connection;

#[derive(Args)]
#[command(next_help_heading = "Forwarding")]
pub(super) struct Forward {
    /// Hold no streams: keep each write until the cluster at this URL has it, and pass all other calls
    /// on. It logs in there with --credentials, or with --user, --password-file and --ca
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["join", "regions"])]
    forward_to: Option<String>,
    /// Who must have a write before it is acknowledged. Use cluster if --data may vanish [default: local]
    #[arg(long, env = "RUNNEL_ACKNOWLEDGE", requires = "forward_to", value_parser = acknowledge())]
    acknowledge: Option<Acknowledge>,
    /// How much may wait for the cluster before writes are refused
    #[arg(long, value_name = "SIZE", default_value = "1Gi", requires = "forward_to", value_parser = size_from::<SMALLEST_BUFFER_BYTES>)]
    buffer_size: u64,
    /// How long to go on forwarding after SIGTERM. If rows are left, the exit status is 1
    #[arg(long, value_name = "DURATION", default_value = "30s", requires = "forward_to", value_parser = parse_duration)]
    drain_timeout: Duration,
    /// Also serve the buffer's /metrics here, with no TLS and no login
    #[arg(long, value_name = "HOST:PORT", requires = "forward_to")]
    pub(super) metrics: Option<String>,
}

impl Forward {
    /// Refuses to forward to the forwarder's own address, which would pass each batch round for
    /// ever.
    pub(super) fn check_not_to(&self, own: SocketAddr) -> Result<()> {
        for url in self.forward_to.iter().flat_map(|all| all.split(',')) {
            let target = url
                .rsplit("://")
                .next()
                .unwrap_or(url)
                .trim_end_matches('/')
                .replace("localhost", "127.0.0.1");
            let is_own = |target: SocketAddr| {
                target == own
                    || target.port() == own.port()
                        && target.ip().is_loopback()
                        && own.ip().is_unspecified()
            };
            ensure!(
                !target.parse().is_ok_and(is_own),
                "--forward-to {url} is this forwarder's own address; see --listen"
            );
        }
        Ok(())
    }

    /// Returns the forwarder's settings, or `None` for a storage node.
    pub(super) fn settings(
        &self,
        data: PathBuf,
        precision: Precision,
        security: Security,
        env: Env,
        connection: &Connection,
    ) -> Result<Option<ForwardSettings>> {
        let Some(address) = &self.forward_to else { return Ok(None) };
        let cluster = connection.options_for(address)?;
        Ok(Some(ForwardSettings {
            data,
            cluster,
            buffer_bytes: self.buffer_size,
            precision,
            drain_timeout: self.drain_timeout,
            security,
            env,
            acknowledge: self.acknowledge.unwrap_or(Acknowledge::Local),
        }))
    }
}

fn acknowledge() -> impl TypedValueParser<Value = Acknowledge> {
    PossibleValuesParser::new(["local", "cluster"])
        .map(|who| if who == "local" { Acknowledge::Local } else { Acknowledge::Cluster })
}

/// Parses a size of at least `LEAST_BYTES`.
pub(super) fn size_from<const LEAST_BYTES: u64>(text: &str) -> Result<u64> {
    let ByteSize(bytes) = text.parse().map_err(|_| anyhow!("give a size like 500Mi or 2Gi"))?;
    ensure!(bytes >= LEAST_BYTES, "the least is {}Mi", LEAST_BYTES >> 20);
    Ok(bytes)
}
