//! The marks of a log's rows: those that follow from their values, and those that the log keeps.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use runnel_model::{DELETED, Invalid, kafka};
use runnel_rows::{
    Action, Changes, Implied, Layout, Mark, Mutability, RowId, StreamKind, row_format,
};

/// Adds the marks that the log of these rows does not store.
pub(crate) fn add_implied(changes: &mut Changes, reads: &Mutability) -> Result<(), Invalid> {
    let batch = &changes.rows.batch;
    let no_marks = || vec![Mark::default(); batch.num_rows()];
    match reads.implied {
        Implied::Nothing => {}
        Implied::IdOfKey => {
            let keys = row_format::keys(batch, &reads.key)?;
            for (mark, key) in
                changes.marks.get_or_insert_with(no_marks).iter_mut().zip(keys.iter())
            {
                mark.id.get_or_insert_with(|| RowId::of(&[key]));
            }
        }
        Implied::Tombstones => {
            let [key, _, value] = kafka::COLUMNS.map(|name| batch.column_by_name(name));
            let Some((key, value)) = key.zip(value).filter(|(_, value)| value.null_count() > 0)
            else {
                return Ok(());
            };
            for row in (0..batch.num_rows()).filter(|row| key.is_valid(*row) && value.is_null(*row))
            {
                changes.marks.get_or_insert_with(no_marks)[row].action = Action::Tombstone;
            }
        }
    }
    Ok(())
}

/// Sets the column `_deleted`, if subscribers see one.
pub(crate) fn show_deletions(changes: &mut Changes, layout: &Layout) -> Result<(), Invalid> {
    let is_shown = matches!(layout.kind, StreamKind::Stored | StreamKind::Table { .. });
    if !is_shown || !layout.mutability.deletes {
        return Ok(());
    }
    let schema = layout.log_schema();
    let mut columns = changes.rows.batch.columns().to_vec();
    let is_deleted = |row| changes.mark(row).action == Action::Delete;
    match layout.schema.position(DELETED) {
        None => {
            columns.push(Arc::new(BooleanArray::from_iter((0..changes.count()).map(is_deleted))))
        }
        // The rows may have such a column of their own, as those copied from a subscription do.
        Some(position) => {
            let own = columns[position].as_boolean().iter().enumerate();
            let flags = own.map(|(row, own)| if is_deleted(row) { Some(true) } else { own });
            columns[position] = Arc::new(BooleanArray::from_iter(flags));
        }
    }
    changes.rows.batch = RecordBatch::try_new(schema.arrow().clone(), columns)?;
    Ok(())
}
