//! The `runnel` command: a storage node, a forwarder, and a client for both.
//!
//! ```text
//! files, pipes ─► input ─► command ─► output ─► stdout, stderr
//!                             ├─► runnel-client   (most subcommands)
//!                             └─► runnel-node     (`runnel serve`)
//! ```
//!
//! Data goes to stdout, and all else to stderr. The subcommands are declared in `command/mod.rs`.
//! This crate is the top layer, and may use any of Runnel's libraries.

mod command;
mod input;
mod output;

use std::process::ExitCode;

use command::{Arguments, Connection};

/// Batches are allocated on one thread and freed on another, which is slow with glibc's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
