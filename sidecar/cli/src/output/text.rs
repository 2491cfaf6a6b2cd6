//! Rows as a table, JSON Lines or CSV on stdout.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;
use arrow::array::RecordBatch;
use runnel_text::write::{Cells, FormulaGuard};

use super::{escape::printable, stdout, table::Table};

/// A longer result is drawn as several tables, so that it takes bounded memory.
const TABLE_LINES: usize = 1_000;

#[derive(Clone, Copy)]
pub(super) enum TextFormat {
    Table,
    JsonLines,
    Csv(FormulaGuard),
}

pub(crate) struct TextPrinter {
    format: TextFormat,
    is_terminal: bool,
    out: BufWriter<stdout::Interruptible>,
    /// The column names of the last header. A new header is printed when they change.
    names: Vec<String>,
    table: Table,
}

impl TextPrinter {
    pub(super) fn new(format: TextFormat) -> Self {
        Self {
            format,
            is_terminal: io::stdout().is_terminal(),
            out: BufWriter::new(stdout::Interruptible),
            names: Vec::new(),
            table: Table::default(),
        }
    }

    pub(crate) fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        let cells = Cells::of(batch)?;
        let is_new = cells.names != self.names;
        if is_new {
            self.begin_result()?;
            self.names.clone_from(&cells.names);
        }
        match self.format {
            TextFormat::JsonLines => self.write_text(&cells.json_lines()),
            TextFormat::Csv(guard) => self.write_text(&cells.csv_lines(is_new, guard)),
            TextFormat::Table => self.add_to_table(is_new, &cells),
        }
    }

    /// Gives the next rows a header of their own.
    pub(super) fn begin_result(&mut self) -> Result<()> {
        self.names.clear();
        Ok(self.table.draw(&mut self.out)?)
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        self.table.draw(&mut self.out)?;
        Ok(self.out.flush()?)
    }

    fn add_to_table(&mut self, is_new: bool, cells: &Cells) -> Result<()> {
        if self.table.line_count() == 0 && (is_new || cells.row_count > 0) {
            self.table.push(self.names.iter().map(String::as_str));
        }
        for row in 0..cells.row_count {
            self.table.push(cells.row(row).map(|cell| cell.text().unwrap_or("null")));
        }
        if self.table.line_count() > TABLE_LINES {
            self.table.draw(&mut self.out)?;
        }
        Ok(())
    }

    fn write_text(&mut self, text: &str) -> Result<()> {
        match self.is_terminal {
            true => Ok(self.out.write_all(printable(text, &['\n']).as_bytes())?),
            false => Ok(self.out.write_all(text.as_bytes())?),
        }
    }
}
