//! Puts one load on one system, and prints what it measured as JSON.
//!
//! Every system gets the same rows in the same batches. A peer carries a batch as one message of
//! Arrow IPC, which its producer encodes and its consumer decodes, as Runnel's client does.

mod nats;
mod peer;
mod readings;
mod runnel;
mod system;
mod valkey;
mod work;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser, ValueEnum};

use crate::{nats::Nats, runnel::Runnel, valkey::Valkey, work::Work};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    system: Kind,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    work: Work,
}

#[derive(Clone, ValueEnum)]
enum Kind {
    Runnel,
    Valkey,
    Nats,
}

#[derive(Args)]
struct Target {
    address: String,
    /// The stream to write to. In Runnel, a consumer reads the topic of this name
    #[arg(long, default_value = "readings")]
    stream: String,
    /// The group to consume as, which must be new
    #[arg(long, default_value = "load")]
    group: String,
    /// How many messages a peer's pipeline holds, or a consumer of any system asks for
    #[arg(long, default_value_t = 16)]
    depth: usize,
    /// For a peer: the application compresses each batch, as a Runnel node does
    #[arg(long)]
    lz4: bool,
    /// For Runnel with TLS: a folder like a User's Secret
    #[arg(long)]
    credentials: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { system, target, work } = Arguments::parse();
    let figures = match system {
        Kind::Runnel => work.run(Runnel(target)).await,
        Kind::Valkey => work.run(Valkey(target)).await,
        Kind::Nats => work.run(Nats(target)).await,
    };
    println!("{}", figures?);
    Ok(())
}
