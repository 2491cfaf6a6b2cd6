use std::{iter, pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array, UInt64Array};
use clap::Args;
use jiff::SignedDuration;
use runnel_client::{Consumer, ConsumerOptions, Message};

use super::{Connection, stop_signal};
use crate::output::{OutputFlag, Printer};

#[derive(Args)]
#[command(
    after_help = "Exits when a snapshot ends. Only rows that have been printed are committed.\n\
    Example: runnel consume --topic readings --group dashboard --idle 2s"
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
    /// Exit after this many rows
    #[arg(long, value_name = "N")]
    max_rows: Option<usize>,
    /// Exit once there have been no rows for this long, like 500ms or 2s
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    idle: Option<Duration>,
    /// Leave the group's progress as it is
    #[arg(long)]
    no_commit: bool,
    #[command(flatten)]
    output: OutputFlag,
}

impl Consume {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let mut options = ConsumerOptions::new(&self.group, &self.topics);
        options.name = self.consumer.clone().unwrap_or(options.name);
        let mut consumer = connection.open().await?.consumer(options).await?;
        let outcome = self.print_all(&mut consumer).await;
        consumer.close().await?;
        outcome
    }

    async fn print_all(&self, consumer: &mut Consumer) -> Result<()> {
        let mut stop = pin!(stop_signal()?);
        let mut printer = self.output.printer();
        let mut wanted = self.max_rows.unwrap_or(usize::MAX);
        while wanted > 0 {
            let polled = tokio::select! {
                polled = consumer.poll(self.idle.unwrap_or(Duration::MAX)) => polled?,
                () = &mut stop => None,
            };
            match polled {
                Some(messages) if !messages.is_empty() => {
                    self.print(&messages, &mut wanted, &mut printer, consumer).await?
                }
                _ => break,
            }
        }
        Ok(())
    }

    /// Prints up to `wanted` rows, and commits them once they have left this process.
    async fn print(
        &self,
        messages: &[Message],
        wanted: &mut usize,
        printer: &mut Printer,
        consumer: &mut Consumer,
    ) -> Result<()> {
        let (mut whole, mut part) = (0, None);
        for message in messages {
            let rows = message.rows.num_rows().min(*wanted);
            printer.print(&with_origin(message)?.slice(0, rows))?;
            *wanted -= rows;
            if rows < message.rows.num_rows() {
                part = Some((message, rows as u32));
                break;
            }
            whole += 1;
        }
        printer.flush()?;
        if !self.no_commit {
            consumer.commit(&messages[..whole]).await?;
            if let Some((message, rows @ 1..)) = part {
                consumer.commit_first(message, rows).await?;
            }
        }
        Ok(())
    }
}

fn with_origin(message: &Message) -> Result<RecordBatch> {
    let (rows, count) = (&message.rows, message.rows.num_rows());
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

pub(super) fn duration(text: &str) -> Result<Duration> {
    Ok(text.parse::<SignedDuration>()?.try_into()?)
}
