//! The `runnel` command. Data goes to stdout, and all else to stderr.

mod command;
mod input;
mod output;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, error::ErrorKind};
use command::{Command, Connection};

/// Batches are allocated on one thread and freed on another, which glibc's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Data subscription: a durable log of typed rows, with topics, consumer groups and pipelines.
#[derive(Parser)]
#[command(
    version,
    after_help = "To begin:
  runnel serve --data data &
  runnel write plant.readings readings.csv --tags device
  runnel sql 'CREATE TOPIC everything'
  runnel consume --topic everything --group mine --idle 2s"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

impl Arguments {
    /// clap cannot tie a global flag to a subcommand's, nor tell it from its variable, which a node's pod sets.
    fn parse_or_exit() -> Self {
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

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { command, connection } = Arguments::parse_or_exit();
    match command.run(&connection).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::stdout::has_reader_gone(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {error:#}{}", Connection::advice(&error)));
            ExitCode::FAILURE
        }
    }
}
