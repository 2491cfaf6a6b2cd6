//! `runnel write --dry-run`, which shows how the input would be read.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use runnel_model::{
    Column,
    bad_rows::{BadRow, MarkedBatch},
};
use runnel_text::read::Target;

use super::flags::InputFlags;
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
        Ok(client) => Target { may_be_outdated: false, ..client.describe(stream).await?.into() },
        Err(cause) => {
            note(format_args!(
                "the input is shown as for a new stream, since no node answers: {cause}"
            ));
            Target::default()
        }
    };
    let existing = target.columns.clone();
    let rules = flags.rules(target)?;
    let counts_bad_rows = rules.sets_aside() && !input.is_pipe;
    let mut reader = BatchReader::start(input, rules, Vec::new());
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
    let marked = MarkedBatch::read(first.batch)?;
    let good = marked.good_rows()?;
    print_table(&converter.as_stored(&good.slice(0, good.num_rows().min(SHOWN_ROWS)))?)?;

    let mut bad_count = marked.bad_count();
    let mut bad: Vec<BadRow> = marked.into_bad_rows().take(SHOWN_ROWS).collect();
    while counts_bad_rows && let Some(next) = reader.next(|| false).await? {
        let marked = MarkedBatch::read(next.batch)?;
        bad_count += marked.bad_count();
        bad.extend(marked.into_bad_rows().take(SHOWN_ROWS - bad.len()));
    }
    if bad_count > 0 {
        let among = if counts_bad_rows { "" } else { " of the first" };
        print_line(format_args!("\n{bad_count}{among} rows would be set aside:"))?;
        bad.iter().try_for_each(|bad| print_line(format_args!("  {}", bad.error)))?;
    }
    note("this was a dry run, and nothing is stored");
    Ok(())
}
