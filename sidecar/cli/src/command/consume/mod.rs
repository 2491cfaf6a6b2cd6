mod export;
mod origin;
mod polls;
mod printing;
mod uncommitted;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use polls::Polls;
use runnel_client::{Consumer, ConsumerOptions, Format, Position, Reason};
use runnel_model::time::{Precision, parse_duration};

use super::{Connection, local_path::local_path};
use crate::output::{OutputFlag, Printer, SaveDir, note};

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
    topics: Vec<String>,
    /// The consumer group, whose members share the rows
    #[arg(long, value_name = "G")]
    group: String,
    /// This consumer's name in the group [default: a random one]
    #[arg(long, value_name = "ID")]
    consumer: Option<String>,
    /// Exit after this many rows, or after the file that reaches them
    #[arg(long, value_name = "N")]
    max_rows: Option<usize>,
    /// Exit once there have been no rows for this long, like 500ms or 2s
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    idle: Option<Duration>,
    /// Leave the group's progress as it is
    #[arg(long)]
    no_commit: bool,
    /// Save the files of a topic whose format is SubscriptionTsFileHandler here, and print their names
    #[arg(long, value_name = "DIR", value_parser = local_path())]
    save_dir: Option<PathBuf>,
    /// First move the whole group, to a time of arrival or to either end
    #[arg(long, value_name = "earliest|latest|TIME", value_parser = position, conflicts_with = "no_commit")]
    seek: Option<String>,
    #[command(flatten)]
    output: OutputFlag,
}

impl Consume {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        ensure!(
            self.save_dir.is_none() || !self.output.is_columnar(),
            "--save-dir saves TsFiles and prints their names; for Parquet or Arrow, leave it out and redirect stdout"
        );
        let mut options = ConsumerOptions::new(&self.group, &self.topics);
        options.name = self.consumer.clone().unwrap_or(options.name);
        options.format =
            Some(if self.save_dir.is_some() { Format::TsFile } else { Format::Records });
        if self.output.is_columnar() {
            options.max_poll_bytes = export::POLL_BYTES;
        }
        let save_dir = self.save_dir.as_deref().map(SaveDir::open).transpose()?;
        let consumer = connection.open().await?.consumer(options).await;
        let mut consumer = consumer.map_err(|error| match error.reason() {
            Reason::IncompatibleChange => {
                anyhow!("{error}; --save-dir is for TsFiles, and they need it")
            }
            _ => error.into(),
        })?;
        let outcome = self.consume(&mut consumer, save_dir).await;
        consumer.close().await?;
        outcome
    }

    async fn consume(&self, consumer: &mut Consumer, save_dir: Option<SaveDir>) -> Result<()> {
        let polls = Polls::new()?;
        if let Some(to) = &self.seek {
            consumer.seek(to).await?;
        }
        match self.output.printer() {
            Printer::Text(printer) => {
                printing::print(self, consumer, polls, printer, save_dir).await
            }
            Printer::Columnar(file) => export::export(self, consumer, polls, file).await,
        }
    }
}

/// After a seek the consumer goes on from there. If it has been replaced, its next poll fails.
fn warn_if_stale(commit: runnel_client::Result<()>) -> Result<()> {
    match commit {
        Err(error) if error.reason() == Reason::Stale => {
            note(format_args!("warning: not committed: {error}"));
            Ok(())
        }
        outcome => Ok(outcome?),
    }
}

/// Checked here so that a typo subscribes no group. Only the node knows what an integer means.
fn position(text: &str) -> Result<String> {
    Position::parse(text, Precision::Nanoseconds)?;
    Ok(text.into())
}
