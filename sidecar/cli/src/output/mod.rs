//! Prints rows on stdout, and notes on stderr.

mod columnar;
pub(crate) mod columns;
mod escape;
mod save_dir;
pub(crate) mod stdout;
mod table;
mod text;

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, RecordBatch};
use clap::{
    Args, ValueEnum,
    builder::{EnumValueParser, TypedValueParser},
};
pub(crate) use columnar::ColumnarFile;
use columnar::ColumnarFormat;
use escape::printable;
use runnel_text::write::FormulaGuard;
pub(crate) use save_dir::SaveDir;
use text::TextFormat;
pub(crate) use text::TextPrinter;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Jsonl,
    Csv,
    Parquet,
    Arrow,
}

impl Format {
    fn is_columnar(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow)
    }

    /// Refuses a binary format on a terminal. This runs while the arguments are parsed, so a
    /// command that is refused has done nothing.
    fn suited_to_stdout(self) -> Result<Self> {
        ensure!(
            !(self.is_columnar() && io::stdout().is_terminal()),
            "this format is not text; redirect it to a file, and give kubectl exec no -t"
        );
        Ok(self)
    }
}

#[derive(Args)]
pub(crate) struct OutputFlag {
    /// [default: table on a terminal, else jsonl]
    #[arg(short, long, value_parser = EnumValueParser::<Format>::new().try_map(Format::suited_to_stdout))]
    output: Option<Format>,
    /// In CSV, put no apostrophe before text that a spreadsheet would run as a formula
    #[arg(long)]
    no_formula_guard: bool,
}

impl OutputFlag {
    /// Whether the output is one Parquet or Arrow file.
    pub(crate) fn is_columnar(&self) -> bool {
        self.output.is_some_and(Format::is_columnar)
    }

    /// Prints a result that is one batch of these columns.
    pub(crate) fn report<'a>(
        &self,
        columns: impl IntoIterator<Item = (&'a str, ArrayRef)>,
    ) -> Result<()> {
        let mut printer = self.printer();
        printer.print(&RecordBatch::try_from_iter(columns)?)?;
        printer.finish()
    }

    pub(crate) fn printer(&self) -> Printer {
        let text = |format| Printer::Text(TextPrinter::new(format));
        let columnar = |format| Printer::Columnar(ColumnarFile::new(format));
        let guard = if self.no_formula_guard { FormulaGuard::Off } else { FormulaGuard::On };
        let default = if io::stdout().is_terminal() { Format::Table } else { Format::Jsonl };
        match self.output.unwrap_or(default) {
            Format::Table => text(TextFormat::Table),
            Format::Jsonl => text(TextFormat::JsonLines),
            Format::Csv => text(TextFormat::Csv(guard)),
            Format::Parquet => columnar(ColumnarFormat::Parquet),
            Format::Arrow => columnar(ColumnarFormat::Arrow),
        }
    }
}

pub(crate) enum Printer {
    Text(TextPrinter),
    Columnar(ColumnarFile),
}

impl Printer {
    pub(crate) fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        match self {
            Self::Text(printer) => printer.print(batch),
            Self::Columnar(file) => file.write(batch),
        }
    }

    /// Gives the next rows a header of their own, in the formats that can have several.
    pub(crate) fn begin_result(&mut self) -> Result<()> {
        match self {
            Self::Text(printer) => printer.begin_result(),
            Self::Columnar(_) => Ok(()),
        }
    }

    pub(crate) fn finish(self) -> Result<()> {
        match self {
            Self::Text(mut printer) => printer.flush(),
            Self::Columnar(file) => file.finish(),
        }
    }

    /// Ends the output after a failure. Text still shows the rows so far. A file gets no footer, so
    /// that no reader takes it for complete.
    pub(crate) fn abandon(self) -> Result<()> {
        match self {
            Self::Text(mut printer) => printer.flush(),
            Self::Columnar(_) => Ok(()),
        }
    }
}

/// Prints a table for people to read, even if stdout is not a terminal.
pub(crate) fn print_table(batch: &RecordBatch) -> Result<()> {
    let mut printer = TextPrinter::new(TextFormat::Table);
    printer.print(batch)?;
    printer.flush()
}

/// Prints a message on stderr.
pub(crate) fn note(message: impl Display) {
    // If stderr is closed, there is nowhere to report that.
    let _ = writeln!(io::stderr(), "{}", printable(&message.to_string(), &['\n']));
}
