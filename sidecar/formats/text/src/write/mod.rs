//! Writes batches as JSON Lines and CSV.

mod cell;
mod csv;
#[cfg(test)]
mod tests;

use arrow::array::RecordBatch;
pub use cell::Cell;
use runnel_model::Invalid;
use serde_json::Value;

pub use self::csv::FormulaGuard;

/// A batch whose values have been formatted as text.
pub struct Cells {
    pub names: Vec<String>,
    /// The column names, quoted as JSON strings.
    keys: Vec<String>,
    columns: Vec<Vec<Cell>>,
    pub row_count: usize,
}

impl Cells {
    /// Formats every value of `batch`.
    pub fn of(batch: &RecordBatch) -> Result<Self, Invalid> {
        let names: Vec<_> =
            batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect();
        Ok(Self {
            keys: names.iter().map(|name| quoted(name)).collect(),
            names,
            columns: batch.columns().iter().map(cell::cells).collect::<Result<_, _>>()?,
            row_count: batch.num_rows(),
        })
    }

    /// The cells of one row, in the order of `names`.
    pub fn row(&self, row: usize) -> impl Iterator<Item = &Cell> {
        self.columns.iter().map(move |cells| &cells[row])
    }

    /// One row as a JSON object.
    pub fn json_object(&self, row: usize) -> String {
        let mut text = String::from("{");
        for (index, (key, cell)) in self.keys.iter().zip(self.row(row)).enumerate() {
            text.extend([if index == 0 { "" } else { "," }, key, ":"]);
            match cell {
                Cell::Null => text += "null",
                Cell::Bare(value) => text += value,
                Cell::Formatted(value) | Cell::Text(value) => text += &quoted(value),
            }
        }
        text + "}"
    }

    /// All rows as JSON Lines.
    pub fn json_lines(&self) -> String {
        (0..self.row_count).map(|row| self.json_object(row) + "\n").collect()
    }

    /// All rows as CSV.
    pub fn csv_lines(&self, with_header: bool, guard: FormulaGuard) -> String {
        let mut lines = String::new();
        if with_header {
            csv::push_header(&mut lines, &self.names, guard);
        }
        for row in 0..self.row_count {
            csv::push_row(&mut lines, self.row(row), guard);
        }
        lines
    }
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}
