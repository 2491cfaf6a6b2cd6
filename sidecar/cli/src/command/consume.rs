use std::{iter, path::PathBuf, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array, UInt64Array};
use clap::Args;
use runnel_client::{Consumer, ConsumerOptions, Format, Gap, Message, Position, Reason};
use runnel_model::time::{Precision, parse_duration};

use super::{Connection, stop_signal};
use crate::output::{OutputFlag, Printer, SaveDir, note};

/// How long a poll waits, whatever `--idle` says, for rows that are known to be on their way.
const LEAST_WAIT_FOR_MORE: Duration = Duration::from_millis(200);

#[derive(Args)]
#[command(
    after_help = "Exits when a snapshot ends. Only rows that have been printed or saved are committed.

Examples:
  runnel consume --topic readings --group dashboard --idle 2s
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
    #[arg(long, value_name = "DIR")]
    save_dir: Option<PathBuf>,
    /// First move the whole group, to a time of arrival or to either end
    #[arg(long, value_name = "earliest|latest|TIME", value_parser = position, conflicts_with = "no_commit")]
    seek: Option<String>,
    #[command(flatten)]
    output: OutputFlag,
}

impl Consume {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let mut options = ConsumerOptions::new(&self.group, &self.topics);
        options.name = self.consumer.clone().unwrap_or(options.name);
        options.format =
            Some(if self.save_dir.is_some() { Format::TsFile } else { Format::Records });
        let mut sink = Sink {
            printer: self.output.printer(),
            save_dir: self.save_dir.as_deref().map(SaveDir::open).transpose()?,
            wanted_rows: self.max_rows.unwrap_or(usize::MAX),
        };
        let consumer = connection.open().await?.consumer(options).await;
        let mut consumer = consumer.map_err(|error| match error.reason() {
            Reason::IncompatibleChange => {
                anyhow!("{error}; --save-dir is for TsFiles, and they need it")
            }
            _ => error.into(),
        })?;
        let outcome = self.consume(&mut consumer, &mut sink).await;
        consumer.close().await?;
        outcome
    }

    async fn consume(&self, consumer: &mut Consumer, sink: &mut Sink) -> Result<()> {
        let mut stop = pin!(stop_signal()?);
        if let Some(to) = &self.seek {
            consumer.seek(to).await?;
        }
        let idle = self.idle.unwrap_or(Duration::MAX);
        let mut wait = idle;
        while sink.wanted_rows > 0 {
            let polled = tokio::select! {
                polled = consumer.poll(wait) => polled?,
                () = &mut stop => None,
            };
            let Some(polled) = polled.filter(|polled| !polled.is_idle()) else { break };
            wait = if polled.more_soon { idle.max(LEAST_WAIT_FOR_MORE) } else { idle };
            for Gap { topic, stream, partition, lost_rows, .. } in &polled.gaps {
                note(format_args!(
                    "warning: retention removed {lost_rows} rows of {stream}, partition {partition}, before this group got them from topic {topic}"
                ));
            }
            let taken = sink.take(&polled.messages)?;
            if !self.no_commit {
                taken.commit(consumer).await?;
            }
        }
        Ok(())
    }
}

struct Sink {
    printer: Printer,
    save_dir: Option<SaveDir>,
    wanted_rows: usize,
}

/// What has left this process.
struct Taken<'a> {
    whole: &'a [Message],
    first_rows: Option<(&'a Message, u32)>,
}

impl Sink {
    fn take<'a>(&mut self, messages: &'a [Message]) -> Result<Taken<'a>> {
        let (mut whole, mut first_rows) = (0, None);
        while let Some(message) = messages.get(whole).filter(|_| self.wanted_rows > 0) {
            let rows = message.row_count().min(self.wanted_rows);
            self.wanted_rows -= rows;
            match &self.save_dir {
                Some(save_dir) => self.printer.print(&save_dir.save(message)?)?,
                None => self.printer.print(&with_origin(message)?.slice(0, rows))?,
            }
            match rows < message.row_count() && self.save_dir.is_none() {
                true => first_rows = Some((message, rows as u32)),
                false => whole += 1,
            }
        }
        self.save_dir.iter().try_for_each(SaveDir::sync)?;
        self.printer.flush()?;
        Ok(Taken { whole: &messages[..whole], first_rows })
    }
}

impl Taken<'_> {
    async fn commit(self, consumer: &mut Consumer) -> Result<()> {
        let mut outcome = consumer.commit(self.whole).await;
        if let Some((message, rows)) = self.first_rows {
            outcome = outcome.and(consumer.commit_first(message, rows).await);
        }
        match outcome {
            // After a seek it goes on from there. If it has been replaced, its next poll fails.
            Err(error) if error.reason() == Reason::Stale => {
                note(format_args!("warning: not committed: {error}"))
            }
            outcome => outcome?,
        }
        Ok(())
    }
}

fn with_origin(message: &Message) -> Result<RecordBatch> {
    let (rows, count) =
        (message.rows().context("the message holds no records")?, message.row_count());
    let origin: [(&str, ArrayRef); 3] = [
        (
            "_stream",
            Arc::new(StringArray::from_iter_values(iter::repeat_n(&message.stream, count))),
        ),
        ("_partition", Arc::new(UInt32Array::from_value(message.partition, count))),
        ("_offset", Arc::new(UInt64Array::from_iter_values(message.offsets()))),
    ];
    let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
    Ok(RecordBatch::try_from_iter(names.zip(rows.columns().iter().cloned()).chain(origin))?)
}

/// Checked here so that a typo subscribes no group. Only the node knows what an integer means.
fn position(text: &str) -> Result<String> {
    Position::parse(text, Precision::Nanoseconds)?;
    Ok(text.into())
}
