//! Windows. Each key's row in each open window is a record that comes due at the window's end.

use std::iter;

use arrow::array::RecordBatch;
use runnel_model::{Category, Column, ColumnType, Invalid, Name, Schema, invalid, ipc};

use super::{Aggregation, store};
use crate::{
    Rows, decode_table_rows,
    memory::{Memory, due_key},
    rows::timestamps,
    run::{RUN_BYTES, Work},
    syntax::Windows,
    table,
};

/// About what a record takes beside the values in it.
const RECORD_BYTES: usize = 64;

impl Windows {
    /// The most that a row is in.
    pub(crate) fn per_row(&self) -> i64 {
        (self.size - 1) / self.hop + 1
    }

    /// A first guess, which spares most runs a second attempt.
    pub(crate) fn rows_per_run(&self, rows: &Rows, added_cells: usize) -> usize {
        let row_bytes =
            ipc::data_bytes(&rows.batch) / rows.count().max(1) + added_cells * 8 + RECORD_BYTES;
        (2 * RUN_BYTES / row_bytes / self.per_row() as usize).max(1).min(rows.count())
    }

    /// The columns that show a window's bounds.
    pub(crate) fn columns(&self) -> Result<Vec<Name>, Invalid> {
        ["ws", "we"].into_iter().filter(|_| self.has_columns).map(str::parse).collect()
    }

    /// The ends of the windows that hold `time`, or none if any of them passes the range of times.
    fn ends(&self, time: i64) -> Option<impl Iterator<Item = i64>> {
        time.checked_sub(self.size)?;
        let (last, first) =
            (time.checked_add(self.size)?, time - time.rem_euclid(self.hop) + self.hop);
        Some(
            iter::successors(Some(first), |end| end.checked_add(self.hop))
                .take_while(move |end| *end <= last),
        )
    }
}

impl Aggregation {
    pub(crate) fn in_windows(self, windows: &Windows) -> Result<Self, Invalid> {
        let bound = |name| Column { name, kind: ColumnType::Timestamp, category: Category::Field };
        let bounds = windows.columns()?.into_iter().map(bound);
        Ok(Self {
            schema: Schema::new(bounds.chain(self.schema.columns()[1..].iter().cloned()))?,
            ..self
        })
    }

    /// Gives no rows yet. Like [`Self::update`], it changes nothing if that would pass `most_bytes`.
    pub(crate) fn add_to_windows(
        &self,
        input: &Rows,
        windows: &Windows,
        horizon: i64,
        most_bytes: usize,
        work: &mut Work<'_>,
    ) -> Result<Option<RecordBatch>, Invalid> {
        let (keys, mut groups, mut group_ends) =
            (self.keys(&input.batch)?, self.no_groups(&input.batch)?, Vec::new());
        for (row, (key, time)) in keys.iter().zip(input.times()).enumerate() {
            let ends = windows
                .ends(*time)
                .ok_or_else(|| invalid!("the row's window is outside the years 1678 to 2261"));
            let mut open = match table::check_key(key).and(ends) {
                Ok(ends) => ends.filter(|end| *end > horizon).peekable(),
                Err(cause) => {
                    work.tally.fail(cause);
                    continue;
                }
            };
            work.tally.late_rows += u64::from(open.peek().is_none());
            for end in open {
                groups.add(row, (end, key), &work.state, || {
                    group_ends.push(end);
                    // The last moment in it, since what is due lies before the horizon.
                    due_key(end - 1, key)
                })?;
                if groups.bytes > most_bytes {
                    return Ok(None);
                }
            }
        }
        let state = self.accumulate(&input.batch, &groups, &mut work.tally)?;
        let mut columns = self.columns(&input.batch, &groups.first_rows, &state)?;
        if windows.has_columns {
            let starts = timestamps(group_ends.iter().map(|end| end - windows.size));
            columns.splice(1..1, [starts, timestamps(group_ends)]);
        }
        let rows = RecordBatch::try_new(self.schema.arrow().clone(), columns)?;
        store(&rows, &state, groups.keys, &mut work.state, work.now_nanos)?;
        Ok(Some(rows.slice(0, 0)))
    }

    /// The rows of windows that have closed, oldest first, and whether these are all.
    pub(crate) fn close_windows(
        &self,
        horizon: i64,
        state: &mut Memory<'_>,
    ) -> Result<(RecordBatch, bool), Invalid> {
        let mut values = Vec::new();
        let is_all = state.take_due(horizon, |_, value| {
            let bytes = value.len();
            values.push(value);
            Ok(bytes)
        })?;
        Ok((decode_table_rows(&self.schema, &values)?, is_all))
    }
}
