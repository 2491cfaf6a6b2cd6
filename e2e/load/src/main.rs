//! The load generator of `e2e/benchmark`. It runs one workload against Runnel, Valkey, NATS or an MQTT server, and
//! prints what it measured as JSON. It may use `runnel-client` and `runnel-model`.
//!
//! ```text
//! workload ──► system (the traits) ◄──┬── runnel
//!                                     └── byte_broker ◄── valkey, nats
//! ```
//!
//! Every system gets the same rows in the same batches. Valkey and NATS carry a batch as one
//! message in Arrow IPC, which the producer encodes and the consumer decodes, as Runnel's client
//! does.

mod byte_broker;
mod mqtt;
mod nats;
mod readings;
mod runnel;
mod system;
mod target;
mod valkey;
mod workload;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::{nats::Nats, runnel::Runnel, target::Target, valkey::Valkey, workload::Workload};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    system: SystemKind,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    workload: Workload,
}

#[derive(Clone, ValueEnum)]
enum SystemKind {
    Runnel,
    Valkey,
    Nats,
    /// It only publishes, whatever the work.
    Mqtt,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { system, target, workload } = Arguments::parse();
    let figures = match system {
        SystemKind::Runnel => workload.run(Runnel(target)).await,
        SystemKind::Valkey => workload.run(Valkey(target)).await,
        SystemKind::Nats => workload.run(Nats(target)).await,
        SystemKind::Mqtt => mqtt::publish(&target, workload.rows).await,
    };
    println!("{}", figures?);
    Ok(())
}
