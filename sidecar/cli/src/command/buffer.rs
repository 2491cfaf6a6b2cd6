//! `runnel buffer`.

use anyhow::Result;
use arrow::array::RecordBatch;
use clap::{Args, Subcommand};
use runnel_proto::{BufferFigures, Selection, SetAsideBatch, Tally};

use super::connection::Connection;
use crate::output::{
    OutputFlag,
    columns::{flags, numbers, texts, times},
    note,
};

#[derive(Subcommand)]
pub(crate) enum Buffer {
    /// Show how much is waiting for the cluster, and why
    Status(OutputFlag),
    /// List the batches that the cluster has refused
    List(OutputFlag),
    /// Send refused batches again, after those that are waiting
    Resend(Batches),
    /// Delete refused batches for good
    Discard(Batches),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Batches {
    /// As `runnel buffer list` shows them
    #[arg(value_name = "ID")]
    ids: Vec<u64>,
    /// Every batch that is set aside
    #[arg(long)]
    all: bool,
}

impl Buffer {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let client = connection.open().await?;
        match self {
            Self::Status(output) => status(client.inspect_buffer().await?, &output)?,
            Self::List(output) => {
                let mut printer = output.printer();
                let mut after = Some(0);
                while let Some(id) = after {
                    let page = client.list_set_aside(id).await?;
                    printer.print(&listing(&page)?)?;
                    after = page.last().map(|batch| batch.id);
                }
                printer.finish()?;
            }
            Self::Resend(Batches { ids, all }) => {
                let Tally { batches, rows, .. } = client.resend(Selection { ids, all }).await?;
                note(format_args!("{rows} rows in {batches} batches are waiting again"));
            }
            Self::Discard(Batches { ids, all }) => {
                let Tally { batches, rows, .. } = client.discard(Selection { ids, all }).await?;
                note(format_args!("discarded {rows} rows in {batches} batches"));
            }
        }
        Ok(())
    }
}

fn status(figures: BufferFigures, output: &OutputFlag) -> Result<()> {
    let [waiting, set_aside, forwarded] =
        [figures.waiting, figures.set_aside, figures.forwarded].map(Option::unwrap_or_default);
    output.report([
        ("WaitingRows", numbers([waiting.rows])),
        ("WaitingSince", times([figures.oldest_nanos])),
        ("SetAsideRows", numbers([set_aside.rows])),
        ("ForwardedRows", numbers([forwarded.rows])),
        ("UsedBytes", numbers([waiting.bytes + set_aside.bytes])),
        ("LimitBytes", numbers([figures.limit_bytes])),
        ("Problem", texts([figures.problem])),
    ])
}

fn listing(batches: &[SetAsideBatch]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([
        ("Id", numbers(batches.iter().map(|batch| batch.id))),
        ("Stream", texts(batches.iter().map(|batch| Some(&batch.stream)))),
        ("Rows", numbers(batches.iter().map(|batch| batch.rows))),
        ("Received", times(batches.iter().map(|batch| Some(batch.received_nanos)))),
        ("MayBeStored", flags(batches.iter().map(|batch| batch.may_be_stored))),
        ("Refusal", texts(batches.iter().map(|batch| Some(&batch.refusal)))),
    ])?)
}
