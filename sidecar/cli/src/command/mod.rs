mod apply;
mod backup;
mod bench;
mod buffer;
mod cluster;
mod connection;
mod consume;
mod forward;
mod local_path;
mod prompt;
mod resume;
mod serve;
mod sql;
mod write;

use std::io::Write;

use anyhow::Result;
use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;
pub(crate) use connection::Connection;
use tokio::signal::unix::{SignalKind, signal};

use crate::output::stdout;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a storage node, or with --forward-to a buffer in front of a cluster
    Serve(Box<serve::Serve>),
    /// Apply the manifests that kubectl takes to a node without Kubernetes
    #[command(after_help = "Example:
  runnel apply -f manifests/")]
    Apply(apply::Manifests),
    /// Undo `apply`. Data stays unless a resource's deletionPolicy is Delete
    #[command(after_help = "Example:
  runnel delete -f topic.yaml")]
    Delete(apply::Manifests),
    /// Write a CSV, JSON or Parquet file to a stream
    Write(write::Write),
    /// Print a topic's rows, or save its TsFiles, as a member of a group, and commit them
    Consume(consume::Consume),
    /// Run SQL, queries and definitions
    Sql(sql::Sql),
    /// Look at the nodes, or found or scale a cluster without Kubernetes
    #[command(subcommand)]
    #[command(after_help = "Example:
  runnel cluster status")]
    Cluster(cluster::Cluster),
    /// Look at the buffer of a sidecar or other forwarder, and deal with the batches that it has set aside
    #[command(subcommand)]
    #[command(after_help = "Examples:
  runnel buffer status
  runnel buffer resend --all")]
    Buffer(buffer::Buffer),
    /// Save all that a running cluster holds: rows, tables, definitions and progress
    #[command(after_help = "Example:
  runnel backup plant.backup")]
    Backup(backup::BackupFile),
    /// Found a new cluster from a backup, on an empty node 0
    #[command(after_help = "Example:
  runnel restore plant.backup")]
    Restore(backup::BackupFile),
    /// Write rows of 100 bytes as fast as the node takes them
    Bench(bench::Bench),
    /// Print a script that completes this command's words in a shell
    #[command(after_help = "Examples:
  source <(runnel completions bash)
  runnel completions fish > ~/.config/fish/completions/runnel.fish")]
    Completions { shell: Shell },
}

impl Command {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        match self {
            Self::Serve(serve) => serve.run(connection).await,
            Self::Apply(manifests) => manifests.apply(connection).await,
            Self::Delete(manifests) => manifests.delete(connection).await,
            Self::Write(write) => write.run(connection).await,
            Self::Consume(consume) => consume.run(connection).await,
            Self::Sql(sql) => sql.run(connection).await,
            Self::Cluster(cluster) => cluster.run(connection).await,
            Self::Buffer(buffer) => buffer.run(connection).await,
            Self::Backup(file) => file.save(connection).await,
            Self::Restore(file) => file.restore(connection).await,
            Self::Bench(bench) => bench.run(connection).await,
            Self::Completions { shell } => {
                // The generator panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut crate::Arguments::command(),
                    "runnel",
                    &mut script,
                );
                Ok(stdout::Optional.write_all(&script)?)
            }
        }
    }
}

/// Takes over SIGINT and SIGTERM, and gives a future that ends when either comes.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
