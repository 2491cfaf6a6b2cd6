//! `runnel write --dry-run`, which shows how the input would be read.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use runnel_model::Column;
use runnel_text::read::Target;

use super::flags::{InputFlags, target};
use crate::{
    command::connection::Connection,
    input::{BatchReader, Input},
    output::{note, print_table, stdout::print_line},
};

const SHOWN_ROWS: usize = 10;

/// A file is checked in full, as for a write. A pipe may never end, so only its first rows are
/// checked.
pub(super) async fn run(
    input: Input,
    flags: &InputFlags,
    stream: &str,
    connection: &Connection,
) -> Result<()> {
    let target = match connection.open().await {
        // Nothing is sent, so columns can be shown in their inferred types even if a forwarder
        // answered.
        Ok(client) => Target { may_be_outdated: false, ..target(client.describe(stream).await?) },
        Err(cause) => {
            note(format_args!(
                "the input is shown as for a new stream, since no node answers: {cause}"
            ));
            Target::default()
        }
    };
    let existing = target.columns.clone();
    let mut reader = BatchReader::start(input, flags.rules(target)?, Vec::new());
    let first = reader.next(|| true).await;
    reader.progress.finish_and_clear();
    let Some((first, converter)) = first?.zip(reader.converter()) else {
        return print_line("the input has no rows");
    };

    print_line(format_args!("{}\n", converter.describe_time()))?;
    let is_written = |column: &&Column| {
        !existing.contains(column) || first.batch.column_by_name(&column.name).is_some()
    };
    let columns: Vec<&Column> = converter.columns().iter().filter(is_written).collect();
    let texts = |text: &dyn Fn(&Column) -> String| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(columns.iter().map(|column| text(column))))
    };
    print_table(&RecordBatch::try_from_iter([
        ("column", texts(&|column| column.name.to_string())),
        ("type", texts(&|column| column.kind.to_string())),
        ("category", texts(&|column| column.category.to_string())),
        (
            "in the stream",
            texts(&|column| if existing.contains(column) { "yes" } else { "new" }.into()),
        ),
    ])?)?;
    print_line("")?;
    let shown = first.batch.slice(0, first.batch.num_rows().min(SHOWN_ROWS));
    print_table(&converter.as_stored(&shown)?)?;
    note("this was a dry run, and nothing is stored");
    Ok(())
}
