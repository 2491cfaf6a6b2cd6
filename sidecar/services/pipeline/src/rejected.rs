//! Sets aside the rows that a step could not use.

use std::sync::Arc;

use runnel_catalog::{Catalog, Stream, Task};
use runnel_error::Result;
use runnel_language::Rejected;
use runnel_model::rejected::{self, RejectedRow};
use runnel_region::AppendBuilder;
use runnel_text::write::Cells;

/// Adds one append to `builder`, unless there are no rows or they came from `_rejected` themselves.
pub(crate) fn set_aside(
    groups: Vec<Rejected>,
    task: &Task,
    catalog: &Catalog,
    now_nanos: i64,
    builder: &mut AppendBuilder,
) -> Result<()> {
    if groups.is_empty() {
        return Ok(());
    }
    let Some(stream) = destination(task, catalog) else { return Ok(()) };
    let mut rows = Vec::new();
    for Rejected { rows: batch, causes } in groups {
        let cells = Cells::of(&batch)?;
        rows.extend(causes.into_iter().enumerate().map(|(index, (reason, error))| RejectedRow {
            reason,
            error,
            row: cells.json_object(index),
        }));
    }
    let batch = rejected::batch(&task.definition.name, &rows, now_nanos)?;
    builder.add_rejected(stream, task.input.region, batch)
}

/// The `_rejected` of the database that the task's input came from. Once a definition has mixed the
/// rows of several databases, they count as its own.
fn destination<'a>(task: &Task, catalog: &'a Catalog) -> Option<&'a Arc<Stream>> {
    let Task { definition, input, .. } = task;
    let origin = match &definition.parents[..] {
        _ if !input.stream.layout.kind.is_hidden() => &input.stream.name,
        [first, rest @ ..] if rest.iter().all(|other| other.database() == first.database()) => {
            first
        }
        _ => &definition.name,
    };
    catalog.rejected_for(&definition.name).and(catalog.rejected_for(origin))
}
