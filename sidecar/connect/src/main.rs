//! `runnel-connect` runs Sinks and Sources. Each is an ordinary client with its user's grants, so no node
//! holds an outside password or waits for an outside system.
//!
//! ```text
//!            ┌─► sink::delivery ─► a Target: postgres, mysql, object_store, kafka, http
//! runtime ───┤   (batches, retries, rejects rows, commits)
//! (joins,    └─► source::intake ◄─ a Feed: mqtt, kafka
//!  reports)      (reads payloads, writes, acknowledges)
//! ```
//!
//! A connector is a member of a consumer group of its own. It sends its status to the cluster through that
//! membership, so it listens on no port.
//!
//! To add a connector, give it settings in `runnel-crds`, a folder that implements `Target` or `Feed`, and
//! an arm in `kinds.rs`.

mod backoff;
mod job;
mod kafka;
mod kinds;
mod manifest;
mod runtime;
mod sink;
mod source;
mod status;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use futures::future::try_join_all;
use runnel_client::ConnectSettings;
use runnel_crds::Document;
use runnel_telemetry::LogFormat;

use crate::manifest::Manifest;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the Sinks and Sources of a manifest, until it is stopped.
#[derive(Parser)]
#[command(
    version,
    after_help = "Example:\n  RUNNEL_ADDRESS=http://127.0.0.1:7420 runnel-connect -f warehouse.yaml"
)]
struct Arguments {
    /// The manifest, which may hold Secrets too. Its cluster, credentials and pod settings are for Kubernetes
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    file: PathBuf,
    /// Has a folder for each Secret that the manifest does not hold, with a file for each key
    #[arg(long, value_name = "DIR")]
    secrets: Option<PathBuf>,
    /// This replica's name. It takes over from an earlier one of that name at once, and from any other after
    /// 10 s [default: a random one]
    #[arg(long, env = "RUNNEL_REPLICA", value_name = "NAME")]
    replica: Option<String>,
    /// The form of the logs
    #[arg(long, env = LogFormat::VARIABLE, value_enum, default_value_t)]
    log_format: LogFormat,
    #[command(flatten)]
    connection: ConnectSettings,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { file, secrets, replica, log_format, connection } = Arguments::parse();
    log_format.install("warn,runnel=info");
    let manifest = Manifest { file, secrets };
    let mut connectors = manifest.documents()?;
    connectors.retain(|document| matches!(document, Document::Sink(_) | Document::Source(_)));
    ensure!(!connectors.is_empty(), "there is no Sink or Source in {:?}", manifest.file);

    let runtime = runtime::Runtime { options: connection.options()?, replica, manifest };
    let running = connectors.iter().map(async |document| match document {
        Document::Sink(sink) => runtime.run(&**sink).await,
        Document::Source(source) => runtime.run(&**source).await,
        _ => Ok(()),
    });
    try_join_all(running).await.map(drop)
}
