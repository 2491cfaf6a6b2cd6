//! The flags of `runnel consume`.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Args;
use runnel_client::Position;
use runnel_model::time::{Precision, parse_duration};

use crate::{command::local_path::local_path, output::OutputFlag};

#[derive(Args)]
#[command(
    after_help = "Exits when a snapshot ends. Only rows that have been printed or saved are committed.
With -o parquet or -o arrow, that is when the file is whole.

Examples:
  runnel consume --topic readings --group dashboard --idle 2s
  runnel consume --topic readings --group lake --idle 2s -o parquet > readings.parquet
  runnel consume --topic files --group archive --save-dir out"
)]
pub(crate) struct Consume {
    /// The topic. Repeat the flag for several
    #[arg(long = "topic", value_name = "T", required = true)]
    pub(super) topics: Vec<String>,
    /// The consumer group, whose members share the rows
    #[arg(long, value_name = "G")]
    pub(super) group: String,
    /// This consumer's name in the group [default: a random one]
    #[arg(long, value_name = "ID")]
    pub(super) consumer: Option<String>,
    /// Exit after this many rows, or after the file that reaches them
    #[arg(long, value_name = "N")]
    pub(super) max_rows: Option<usize>,
    /// Exit once there have been no rows for this long, like 500ms or 2s
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) idle: Option<Duration>,
    /// Leave the group's progress as it is
    #[arg(long)]
    pub(super) no_commit: bool,
    /// Add the column _delivery_count, which is 1 unless a delivery of the row has failed
    #[arg(long, conflicts_with = "save_dir")]
    pub(super) delivery_count: bool,
    /// Save the files of a topic whose format is SubscriptionTsFileHandler here, and print their names
    #[arg(long, value_name = "DIR", value_parser = local_path())]
    pub(super) save_dir: Option<PathBuf>,
    /// First move the whole group, to a time of arrival or to either end
    #[arg(long, value_name = "earliest|latest|TIME", value_parser = position, conflicts_with = "no_commit")]
    pub(super) seek: Option<String>,
    #[command(flatten)]
    pub(super) output: OutputFlag,
}

/// Checks the syntax of `--seek` before connecting, so that a typo does not subscribe the group.
/// The text is passed on as it is, because only the node knows the unit of an integer.
fn position(text: &str) -> Result<String> {
    Position::parse(text, Precision::Nanoseconds)?;
    Ok(text.into())
}
