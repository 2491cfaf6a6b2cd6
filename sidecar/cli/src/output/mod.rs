//! Rows on stdout, and notes on stderr.

pub(crate) mod columns;
mod save_dir;
pub(crate) mod stdout;
mod table;

use std::{
    fmt::Display,
    io::{self, BufWriter, IsTerminal, Write},
};

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch};
use clap::{Args, ValueEnum};
use runnel_formats::write::{Cells, FormulaGuard};
pub(crate) use save_dir::SaveDir;
use table::Table;

/// A longer result is drawn as several tables, so that it takes bounded memory.
const TABLE_LINES: usize = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Jsonl,
    Csv,
}

#[derive(Args)]
pub(crate) struct OutputFlag {
    /// [default: table on a terminal, else jsonl]
    #[arg(short, long)]
    output: Option<Format>,
    /// In CSV, put no apostrophe before text that a spreadsheet would run as a formula
    #[arg(long)]
    no_formula_guard: bool,
}

impl OutputFlag {
    /// A result of one batch.
    pub(crate) fn report<'a>(
        &self,
        columns: impl IntoIterator<Item = (&'a str, ArrayRef)>,
    ) -> Result<()> {
        let mut printer = self.printer();
        printer.print(&RecordBatch::try_from_iter(columns)?)?;
        printer.flush()
    }

    pub(crate) fn printer(&self) -> Printer {
        let is_terminal = io::stdout().is_terminal();
        Printer {
            format: self.output.unwrap_or(if is_terminal { Format::Table } else { Format::Jsonl }),
            guard: if self.no_formula_guard { FormulaGuard::Off } else { FormulaGuard::On },
            is_terminal,
            out: BufWriter::new(stdout::Optional),
            names: Vec::new(),
            table: Table::default(),
        }
    }
}

pub(crate) struct Printer {
    format: Format,
    guard: FormulaGuard,
    is_terminal: bool,
    out: BufWriter<stdout::Optional>,
    /// The columns of the last header. When they change, there is a new one.
    names: Vec<String>,
    table: Table,
}

impl Printer {
    pub(crate) fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        let cells = Cells::of(batch)?;
        let is_new = cells.names != self.names;
        if is_new {
            self.begin_result()?;
            self.names.clone_from(&cells.names);
        }
        match self.format {
            Format::Jsonl => self.write_text(&cells.json_lines()),
            Format::Csv => self.write_text(&cells.csv_lines(is_new, self.guard)),
            Format::Table => self.add_to_table(is_new, &cells),
        }
    }

    /// Gives the next rows a header of their own.
    pub(crate) fn begin_result(&mut self) -> Result<()> {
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

/// Spells out control characters, so that stored text cannot drive the terminal or turn a line around.
fn printable(text: &str, allowed: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let sets_direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match (c.is_control() || sets_direction) && !allowed.contains(&c) {
            true => safe.extend(c.escape_default()),
            false => safe.push(c),
        }
    }
    safe
}

pub(crate) fn note(message: impl Display) {
    // With stderr closed there is nobody to tell.
    let _ = writeln!(io::stderr(), "{}", printable(&message.to_string(), &['\n']));
}
