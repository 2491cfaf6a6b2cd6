//! The rows of one request.

use indexmap::IndexMap;
use runnel_model::{Invalid, JsonRow, Name, bad_rows::BadRow, invalid, limits, rejected};

use crate::table::{Cell, Table};

/// The rows of one request, by the names of their tables.
#[derive(Default)]
pub struct Points {
    pub tables: IndexMap<Name, Table>,
    /// What could not be made a row.
    pub broken: Vec<BadRow>,
    last_table: usize,
    bytes: usize,
}

impl Points {
    /// About the memory that they take.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn push(
        &mut self,
        table: &str,
        time_nanos: Option<i64>,
        cells: &[Cell<'_>],
    ) -> Result<(), Invalid> {
        if self.tables.get_index(self.last_table).is_none_or(|(last, _)| **last != *table) {
            let name: Name = table.parse()?;
            if *name == *rejected::TABLE {
                return Err(invalid!("the name {name:?} is reserved"));
            }
            if self.tables.len() == limits::MEASUREMENTS && !self.tables.contains_key(&name) {
                return Err(invalid!(
                    "the request is over the limit of {} measurements",
                    limits::MEASUREMENTS
                ));
            }
            let entry = self.tables.entry(name);
            self.last_table = entry.index();
            entry.or_default();
        }
        let table = &mut self.tables[self.last_table];
        let before = table.bytes();
        let outcome = table.push(time_nanos, cells);
        self.bytes += table.bytes() - before;
        if table.row_count() == 0 {
            self.tables.pop();
        }
        outcome
    }

    /// Adds a row to one of the fixed tables. If its time is an error, the row is kept as a broken one.
    pub(crate) fn push_or_keep(
        &mut self,
        table: &str,
        time_nanos: Result<Option<i64>, Invalid>,
        cells: &[Cell<'_>],
    ) {
        if let Err(cause) = time_nanos.and_then(|time_nanos| self.push(table, time_nanos, cells)) {
            let mut row = JsonRow::default();
            for Cell { key, value, .. } in cells {
                value.to_text().into_iter().for_each(|text| row.push_string(key, &text));
            }
            self.push_broken(&cause, row);
        }
    }

    pub(crate) fn push_broken(&mut self, cause: &Invalid, row: JsonRow) {
        let bad = BadRow::new(&cause.0, &row.finish());
        self.bytes += bad.bytes();
        self.broken.push(bad);
    }

    /// Returns the rows unless they take over `limit_bytes`.
    pub(crate) fn within(&mut self, limit_bytes: usize) -> Option<&mut Self> {
        (self.bytes <= limit_bytes).then_some(self)
    }

    /// Each row as the name of its table, and JSON without its quotes.
    #[cfg(test)]
    pub(crate) fn into_lines(self, stream: &runnel_model::Schema) -> Vec<String> {
        let lines = |(name, table): (Name, Table)| {
            let batch = table.into_batch(stream).unwrap();
            (0..batch.num_rows()).map(move |row| {
                format!(
                    "{name} {}",
                    JsonRow::of_batch(&batch, row).finish().replace("\\\"", "'").replace('"', "")
                )
            })
        };
        self.tables.into_iter().flat_map(lines).collect()
    }
}

/// Converts a time that is counted in units of so many nanoseconds.
pub(crate) fn nanos(time: i128, unit_nanos: i64) -> Result<i64, Invalid> {
    let nanos = (time * i128::from(unit_nanos)).try_into();
    nanos.map_err(|_| invalid!("the time {time} is outside the years {}", limits::TIME_YEARS))
}
