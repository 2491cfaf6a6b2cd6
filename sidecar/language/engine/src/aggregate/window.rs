//! Windowed aggregates. Each key has one record in each open window. The record is stored as a
//! timer, which fires when the window closes.

use std::iter;

use arrow::array::RecordBatch;
use runnel_model::{
    Category, Column, ColumnType, Invalid, Name, Schema, invalid, ipc, limits::TIME_YEARS,
};
use runnel_rows::{
    Rows,
    row_format::{self, decode_table_rows},
    timestamps,
};
use runnel_syntax::Windows;

use super::aggregation::{Aggregation, store};
use crate::{
    budget::RUN_BYTES,
    context::OperatorContext,
    state::{StateBuffer, timer_key},
};

/// The estimated size of a record, apart from the values in it.
const RECORD_BYTES: usize = 64;

/// Estimates how many of `rows` fit in one run, so that most runs need no second attempt.
pub(crate) fn rows_per_run(windows: &Windows, rows: &Rows, added_cells: usize) -> usize {
    let row_bytes =
        ipc::data_bytes(&rows.batch) / rows.count().max(1) + added_cells * 8 + RECORD_BYTES;
    (2 * RUN_BYTES / row_bytes / windows.per_row() as usize).max(1).min(rows.count())
}

/// The names of the output columns for a window's start and end, if the definition asks for them.
pub(crate) fn bound_columns(windows: &Windows) -> Result<Vec<Name>, Invalid> {
    ["ws", "we"].into_iter().filter(|_| windows.has_columns).map(str::parse).collect()
}

/// Returns the ends of the windows that hold `time`, or `None` if one of them could reach outside
/// the range of timestamps.
fn window_ends(
    &Windows { size, hop, .. }: &Windows,
    time: i64,
) -> Option<impl Iterator<Item = i64>> {
    time.checked_sub(size)?;
    let last = time.checked_add(size)?;
    let first = time - time.rem_euclid(hop) + hop;
    Some(
        iter::successors(Some(first), move |end| end.checked_add(hop))
            .take_while(move |end| *end <= last),
    )
}

impl Aggregation {
    /// Adds the window's bounds to the output's columns, if the definition asks for them.
    pub(crate) fn in_windows(self, windows: &Windows) -> Result<Self, Invalid> {
        let bound = |name| Column { name, kind: ColumnType::Timestamp, category: Category::Field };
        let bounds = bound_columns(windows)?.into_iter().map(bound);
        Ok(Self {
            schema: Schema::new(bounds.chain(self.schema.columns()[1..].iter().cloned()))?,
            ..self
        })
    }

    /// Adds each row to those of its windows that are still open. The batch that it returns is
    /// empty, since a window is output only when it closes. Like [`Self::update`], it returns
    /// `None` if the records would exceed `max_bytes`.
    pub(crate) fn add_to_windows(
        &self,
        input: &Rows,
        windows: &Windows,
        horizon: i64,
        max_bytes: usize,
        context: &mut OperatorContext<'_>,
    ) -> Result<Option<RecordBatch>, Invalid> {
        let keys = self.keys(&input.batch)?;
        let mut groups = self.new_groups(&input.batch)?;
        let mut group_ends = Vec::new();
        for (row, (key, time)) in keys.iter().zip(input.times()).enumerate() {
            let ends = window_ends(windows, *time)
                .ok_or_else(|| invalid!("the row's window is outside the years {TIME_YEARS}"));
            let mut open = match row_format::check_key(key).and(ends) {
                Ok(ends) => ends.filter(|end| *end > horizon).peekable(),
                Err(cause) => {
                    context.tally.record_failure(cause);
                    continue;
                }
            };
            context.tally.late_rows += u64::from(open.peek().is_none());
            for end in open {
                groups.add(row, (end, key), &context.state, || {
                    group_ends.push(end);
                    // Timers fire strictly before the horizon, so this one is set for the window's
                    // last nanosecond.
                    timer_key(end - 1, key)
                })?;
                if groups.bytes > max_bytes {
                    return Ok(None);
                }
            }
        }
        let state = self.accumulate(&input.batch, &groups, &mut context.tally)?;
        let mut columns = self.columns(&input.batch, &groups.first_rows, &state)?;
        if windows.has_columns {
            let starts = timestamps(group_ends.iter().map(|end| end - windows.size));
            columns.splice(1..1, [starts, timestamps(group_ends)]);
        }
        let rows = RecordBatch::try_new(self.schema.arrow().clone(), columns)?;
        store(&rows, &state, groups.keys, &mut context.state, context.now_nanos)?;
        Ok(Some(rows.slice(0, 0)))
    }

    /// Closes the windows that end at or before `horizon`. Returns their rows, oldest first, and
    /// whether all of them fitted in this run.
    pub(crate) fn close_windows(
        &self,
        horizon: i64,
        state: &mut StateBuffer<'_>,
    ) -> Result<(RecordBatch, bool), Invalid> {
        let mut values = Vec::new();
        let is_all = state.fire_timers(horizon, |_, value| {
            let bytes = value.len();
            values.push(value);
            Ok(bytes)
        })?;
        Ok((decode_table_rows(&self.schema, &values)?, is_all))
    }
}
