//! Where the load goes.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub(crate) struct Target {
    pub(crate) address: String,
    /// The stream to write to. In Runnel, a consumer reads the topic of this name
    #[arg(long, default_value = "readings")]
    pub(crate) stream: String,
    /// The group to consume as, which must be new
    #[arg(long, default_value = "load")]
    pub(crate) group: String,
    /// How many messages a Valkey or NATS producer pipelines, and how many any consumer fetches at
    /// once
    #[arg(long, default_value_t = 16)]
    pub(crate) depth: usize,
    /// For Valkey or NATS: compress each batch in the client, as a Runnel node would
    #[arg(long)]
    pub(crate) lz4: bool,
    /// For Runnel with TLS: a folder with the files of a User's Secret
    #[arg(long)]
    pub(crate) credentials: Option<PathBuf>,
}
