use std::sync::Arc;

use anyhow::Result;
use arrow::array::{
    ArrayRef, BooleanArray, RecordBatch, StringArray, TimestampNanosecondArray, UInt64Array,
};
use clap::{Args, Subcommand};
use runnel_model::ColumnType;
use runnel_proto::{BufferFigures, Selection, SetAsideBatch, Tally};

use super::Connection;
use crate::output::{OutputFlag, note};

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
            Self::Status(output) => {
                let mut printer = output.printer();
                printer.print(&status(client.inspect_buffer().await?)?)?;
                printer.flush()?;
            }
            Self::List(output) => {
                let (mut printer, mut after) = (output.printer(), Some(0));
                while let Some(id) = after {
                    let page = client.list_set_aside(id).await?;
                    printer.print(&listing(&page)?)?;
                    after = page.last().map(|batch| batch.id);
                }
                printer.flush()?;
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

fn status(figures: BufferFigures) -> Result<RecordBatch> {
    let [waiting, set_aside, forwarded] =
        [figures.waiting, figures.set_aside, figures.forwarded].map(Option::unwrap_or_default);
    Ok(RecordBatch::try_from_iter([
        ("WaitingRows", numbers([waiting.rows])),
        ("WaitingSince", times([figures.oldest_nanos])),
        ("SetAsideRows", numbers([set_aside.rows])),
        ("ForwardedRows", numbers([forwarded.rows])),
        ("UsedBytes", numbers([waiting.bytes + set_aside.bytes])),
        ("LimitBytes", numbers([figures.limit_bytes])),
        ("Problem", Arc::new(StringArray::from(vec![figures.problem]))),
    ])?)
}

fn listing(batches: &[SetAsideBatch]) -> Result<RecordBatch> {
    let text = |cell: fn(&SetAsideBatch) -> &str| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(batches.iter().map(cell)))
    };
    Ok(RecordBatch::try_from_iter([
        ("Id", numbers(batches.iter().map(|it| it.id))),
        ("Stream", text(|it| &it.stream)),
        ("Rows", numbers(batches.iter().map(|it| it.rows))),
        ("Received", times(batches.iter().map(|it| Some(it.received_nanos)))),
        (
            "MayBeStored",
            Arc::new(batches.iter().map(|it| it.may_be_stored).collect::<BooleanArray>()),
        ),
        ("Refusal", text(|it| &it.refusal)),
    ])?)
}

fn numbers(values: impl IntoIterator<Item = u64>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(values))
}

fn times(nanos: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(
        TimestampNanosecondArray::from_iter(nanos).with_data_type(ColumnType::Timestamp.arrow()),
    )
}
