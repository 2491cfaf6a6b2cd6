//! Turns changes into the rows of a stored stream, whose readers see every row that it has.
//!
//! A withdrawal has no values to show. So where one can come, the stage remembers the last row of each
//! id, and appends that again as deleted.

use runnel_model::Invalid;
use runnel_rows::{Action, Changes, Mark, Rows, row_format::Encoded, state};

use crate::context::OperatorContext;

/// Begins the key of a remembered row. Its id follows.
const PREFIX: u8 = b'v';

pub(crate) fn write(
    mut changes: Changes,
    context: &mut OperatorContext<'_>,
) -> Result<Changes, Invalid> {
    if changes.marks.is_none() {
        return Ok(changes);
    }
    let mutability = &context.layout.mutability;
    if mutability.withdraws {
        changes = delete_withdrawn(changes, context)?;
    }
    let marks = (0..).zip(changes.marks.iter().flatten());
    let shown = marks.filter(|(_, mark)| mark.action != Action::Withdraw);
    let keep_id = |mark: &Mark| Mark { id: mark.id.filter(|_| mutability.has_ids), ..*mark };
    let (rows, marks): (Vec<u32>, Vec<Mark>) =
        shown.map(|(row, mark)| (row, keep_id(mark))).unzip();
    Ok(Changes::marked(changes.take(&rows)?.rows, marks))
}

/// Forgets some of the rows that can no longer change.
pub(crate) fn sweep(context: &mut OperatorContext<'_>) -> Result<(), Invalid> {
    let OperatorContext { layout, state, now_nanos, reached_nanos, .. } = context;
    match layout.mutability.id_lifetime_nanos().filter(|_| layout.mutability.withdraws) {
        Some(lifetime) => state.remove_old(PREFIX, lifetime, *now_nanos, *reached_nanos),
        None => Ok(()),
    }
}

/// Replaces each withdrawal of a row that the stream has with that row's deletion.
fn delete_withdrawn(
    changes: Changes,
    OperatorContext { layout, state, now_nanos, .. }: &mut OperatorContext<'_>,
) -> Result<Changes, Invalid> {
    let Changes { rows, marks, .. } = changes;
    let mut marks = marks.unwrap_or_default();
    let encoded = Encoded::of(rows.batch.columns(), rows.count())?;
    // An index counts through the input's rows, and then through `withdrawn`.
    let mut order = Vec::from_iter(0..rows.count() as u32);
    let mut withdrawn = Vec::new();
    for (row, mark) in marks.iter_mut().enumerate() {
        let Some(id) = mark.id else { continue };
        let key = state::key(PREFIX, &[id.as_bytes()]);
        if !mark.action.is_removal() {
            state.put(key, layout.value(encoded.row(row), *now_nanos).encode());
        } else if let Some(value) = state.get(&key)? {
            state.remove(key);
            order[row] = (rows.count() + withdrawn.len()) as u32;
            withdrawn.push(value);
            mark.action = Action::Delete;
        }
    }
    let deleted = Rows::from(layout.decode_rows(&withdrawn)?);
    let all = Rows::concat(&layout.schema, [&rows.batch.into(), &deleted])?;
    Ok(Changes::marked(Rows { offsets: rows.offsets, ..all.take(&order)? }, marks))
}
