//! The command line. To add a subcommand, write its module and give it an entry in `subcommands!`.

mod apply;
mod backup;
mod bench;
mod buffer;
mod cluster;
mod completions;
mod connection;
mod consume;
mod demo;
mod forward;
mod local_path;
mod prompt;
mod serve;
mod signal;
mod sql;
mod write;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};
pub(crate) use connection::Connection;

/// Data subscription: a durable log of typed rows, with topics, consumer groups and pipelines.
#[derive(Parser)]
#[command(
    version,
    after_help = "To look around:
  runnel demo

To begin:
  runnel serve --data data &
  runnel write plant.readings readings.csv --tags device
  runnel sql 'CREATE TOPIC everything'
  runnel consume --topic everything --group mine --idle 2s"
)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) connection: Connection,
}

impl Arguments {
    /// Parses the command line, and refuses a connection flag for `serve` without `--forward-to`.
    ///
    /// clap cannot express that rule. It cannot make a global flag require a subcommand's flag, and
    /// it would treat the flag's variable, which a node's pod sets, like the flag itself.
    pub(crate) fn parse_or_exit() -> Self {
        let matches = Self::command().get_matches();
        if let Some(("serve", serve)) = matches.subcommand()
            && !serve.contains_id("forward_to")
            && let Some(flag) = Connection::any_flag_in(serve)
        {
            let message = format!(
                "--{flag} is for connecting to a node, and needs --forward-to; a node has --listen, --root-password-file and --tls-cert"
            );
            Self::command().error(ErrorKind::ArgumentConflict, message).exit()
        }
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

/// Declares the [`Command`] enum and its dispatch from one list. Each entry has a subcommand's
/// help, its arguments, and the expression that runs it.
macro_rules! subcommands {
    ($connection:ident; $($(#[$help:meta])* $name:ident($flags:ident: $type:ty) => $run:expr,)*) => {
        #[derive(Subcommand)]
        pub(crate) enum Command {
            $($(#[$help])* $name($type),)*
        }

        impl Command {
            pub(crate) async fn run(self, $connection: &Connection) -> Result<()> {
                match self {
                    $(Self::$name($flags) => $run,)*
                }
            }
        }
    };
}

subcommands! {
    connection;

    /// Run a storage node, or with --forward-to a buffer in front of a cluster
    Serve(serve: Box<serve::Serve>) => serve.run(connection).await,

    /// Run a throwaway node with a simulated fleet, and print the address of its console
    Demo(demo: demo::Demo) => demo.run().await,

    /// Apply the manifests that kubectl takes to a node without Kubernetes
    #[command(after_help = "Example:
  runnel apply -f manifests/")]
    Apply(manifests: apply::Manifests) => manifests.apply(connection).await,

    /// Undo `apply`. Data stays unless a resource's deletionPolicy is Delete
    #[command(after_help = "Example:
  runnel delete -f topic.yaml")]
    Delete(manifests: apply::Manifests) => manifests.delete(connection).await,

    /// Write a CSV, JSON or Parquet file to a stream
    Write(write: write::Write) => write.run(connection).await,

    /// Print a topic's rows, or save its TsFiles, as a member of a group, and commit them
    Consume(consume: consume::Consume) => consume.run(connection).await,

    /// Run SQL, queries and definitions
    Sql(sql: sql::Sql) => sql.run(connection).await,

    /// Look at the nodes, or found or scale a cluster without Kubernetes
    #[command(subcommand)]
    #[command(after_help = "Example:
  runnel cluster status")]
    Cluster(cluster: cluster::Cluster) => cluster.run(connection).await,

    /// Look at the buffer of a sidecar or other forwarder, and deal with the batches that it has set aside
    #[command(subcommand)]
    #[command(after_help = "Examples:
  runnel buffer status
  runnel buffer resend --all")]
    Buffer(buffer: buffer::Buffer) => buffer.run(connection).await,

    /// Save all that a running cluster holds: rows, tables, definitions and progress
    #[command(after_help = "Examples:
  runnel backup plant.backup
  runnel backup s3://backups/plant --keep 7")]
    Backup(backup: backup::Backup) => backup.run(connection).await,

    /// Found a new cluster from a backup, on an empty node 0
    #[command(after_help = "Examples:
  runnel restore plant.backup
  runnel restore s3://backups/plant")]
    Restore(restore: backup::Restore) => restore.run(connection).await,

    /// Write rows of 100 bytes as fast as the node takes them
    Bench(bench: bench::Bench) => bench.run(connection).await,

    /// Print a script that completes this command's words in a shell
    #[command(after_help = "Examples:
  source <(runnel completions bash)
  runnel completions fish > ~/.config/fish/completions/runnel.fish")]
    Completions(completions: completions::Completions) => completions.print(Arguments::command()),
}
