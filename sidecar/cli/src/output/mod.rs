//! Rows on stdout, and notes on stderr.

mod cell;
mod save_dir;
mod table;

use std::{
    fmt::Display,
    io::{self, BufWriter, IsTerminal, Stdout, Write},
};

use anyhow::Result;
use arrow::array::RecordBatch;
use cell::Cell;
use clap::{Args, ValueEnum};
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
}

impl OutputFlag {
    pub(crate) fn printer(&self) -> Printer {
        let is_terminal = io::stdout().is_terminal();
        Printer {
            format: self.output.unwrap_or(if is_terminal { Format::Table } else { Format::Jsonl }),
            is_terminal,
            out: BufWriter::new(io::stdout()),
            names: Vec::new(),
            table: Table::default(),
        }
    }
}

pub(crate) struct Printer {
    format: Format,
    is_terminal: bool,
    out: BufWriter<Stdout>,
    /// The columns of the last header. When they change, there is a new one.
    names: Vec<String>,
    table: Table,
}

impl Printer {
    pub(crate) fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        let names: Vec<String> =
            batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect();
        let is_new = names != self.names;
        if is_new {
            self.begin_result()?;
            self.names = names;
        }
        let columns = batch.columns().iter().map(cell::cells).collect::<Result<Vec<_>>>()?;
        let rows = (0..batch.num_rows()).map(|row| columns.iter().map(move |cells| &cells[row]));
        match self.format {
            Format::Jsonl => self.write_text(&json_lines(&self.names, rows)?),
            Format::Csv => self.write_text(&csv_lines(is_new.then_some(&self.names), rows)?),
            Format::Table => self.add_to_table(is_new, rows),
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

    fn add_to_table<'a>(
        &mut self,
        is_new: bool,
        rows: impl ExactSizeIterator<Item = impl Iterator<Item = &'a Cell>>,
    ) -> Result<()> {
        if self.table.line_count() == 0 && (is_new || rows.len() > 0) {
            self.table.push(self.names.iter().map(String::as_str));
        }
        rows.for_each(|row| self.table.push(row.map(|cell| cell.text().unwrap_or("null"))));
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

fn json_lines<'a>(
    names: &[String],
    rows: impl Iterator<Item = impl Iterator<Item = &'a Cell>>,
) -> Result<String> {
    let keys = names.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    let mut text = String::new();
    for row in rows {
        for (index, (key, cell)) in keys.iter().zip(row).enumerate() {
            text.extend([if index == 0 { "{" } else { "," }, key, ":"]);
            match cell {
                Cell::Null => text += "null",
                Cell::Bare(value) => text += value,
                Cell::Text(value) => text += &serde_json::to_string(value)?,
            }
        }
        text += "}\n";
    }
    Ok(text)
}

fn csv_lines<'a>(
    header: Option<&Vec<String>>,
    rows: impl Iterator<Item = impl Iterator<Item = &'a Cell>>,
) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    if let Some(names) = header {
        writer.write_record(names)?;
    }
    for row in rows {
        writer.write_record(row.map(|cell| cell.text().unwrap_or_default()))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Spells out control characters, so that stored text cannot drive the terminal.
fn printable(text: &str, allowed: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() && !allowed.contains(&c) {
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

/// Whether the reader of stdout has gone, as `head` does, which is no failure.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
