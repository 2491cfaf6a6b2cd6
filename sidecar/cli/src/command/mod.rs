mod apply;
mod backup;
mod bench;
mod buffer;
mod cluster;
mod connection;
mod consume;
mod forward;
mod prompt;
mod serve;
mod sql;
mod write;

use anyhow::Result;
use clap::Subcommand;
pub(crate) use connection::Connection;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a storage node, or with --forward-to a buffer in front of a cluster
    Serve(Box<serve::Serve>),
    /// Apply the manifests that kubectl takes to a node without Kubernetes
    Apply(apply::Manifests),
    /// Undo `apply`. Data stays unless a resource's deletionPolicy is Delete
    Delete(apply::Manifests),
    /// Write a CSV or JSON Lines file to a stream
    Write(write::Write),
    /// Print a topic's rows, or save its TsFiles, as a member of a group, and commit them
    Consume(consume::Consume),
    /// Run SQL, queries and definitions
    Sql(sql::Sql),
    /// Look at the nodes, or found or scale a cluster without Kubernetes
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    /// Look at the buffer of a sidecar or other forwarder, and deal with the batches that it has set aside
    #[command(subcommand)]
    Buffer(buffer::Buffer),
    /// Save all that a running cluster holds: rows, tables, definitions and progress
    Backup(backup::BackupFile),
    /// Found a new cluster from a backup, on an empty node 0
    Restore(backup::BackupFile),
    /// Write rows of 100 bytes as fast as the node takes them
    Bench(bench::Bench),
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
