//! The flags that say how the input is read.

use std::{num::NonZeroU64, sync::Arc};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use runnel_model::{BadRows, DecimalMark, InputSettings, Name, TimeColumn, TimeFormat, Zone, time};
use runnel_text::read::{self, Options, Rules, Target};

use crate::input::Format;

#[derive(Args)]
pub(super) struct InputFlags {
    /// The columns that identify a device
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tags: Vec<Name>,
    /// The column with each row's time, or a date and a clock to join, or none for the time of arrival
    #[arg(long, value_name = "A[,B]|none")]
    time_column: Option<TimeColumn>,
    /// How times are written: a pattern like '%d/%m/%Y %H:%M', or the unit of a number since 1970
    #[arg(long, value_name = "STRFTIME|s|ms|us|ns")]
    time_format: Option<TimeFormat>,
    /// The zone of times that name none, like Europe/Berlin or +02:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<Zone>,
    /// Further words that stand for no value, in any column
    #[arg(long = "null", value_name = "WORD,…", value_delimiter = ',', allow_hyphen_values = true)]
    null_words: Vec<String>,
    /// The decimal mark of numbers in text
    #[arg(long, value_name = ".|,")]
    decimal: Option<DecimalMark>,
    /// The line of a CSV file that names the columns. All above it is left out
    #[arg(long, value_name = "N")]
    header_line: Option<NonZeroU64>,
    /// The array that holds the rows of a JSON document, like data.items
    #[arg(long, value_name = "PATH")]
    records: Option<Name>,
    /// Columns to leave out. A nested one is named by its path, like msg.raw
    #[arg(long, value_name = "COLUMN,…", value_delimiter = ',')]
    drop: Vec<Name>,
    /// With set-aside, rows that cannot be stored go to the database's _rejected, and the others are stored [default: refuse]
    #[arg(long, value_name = "refuse|set-aside")]
    bad_rows: Option<BadRows>,
    /// jsonl also reads a JSON array [default: whichever the input starts like]
    #[arg(long)]
    format: Option<FormatName>,
    /// What separates CSV cells: one character, or "tab" [default: whichever of , ; tab | fits]
    #[arg(long, value_name = "C", value_parser = delimiter)]
    delimiter: Option<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum FormatName {
    #[value(alias = "tsv")]
    Csv,
    #[value(alias = "json")]
    Jsonl,
    Parquet,
    Arrow,
    Tsfile,
}

impl InputFlags {
    /// Combines the flags with the stream's columns and default settings.
    pub(super) fn rules(&self, target: Target) -> Result<Arc<Rules>> {
        Ok(Rules::new(self.options(), target, time::now())?)
    }

    fn options(&self) -> Options {
        let settings = InputSettings {
            mqtt_topic: None,
            time_column: self.time_column.clone(),
            time_format: self.time_format.clone(),
            time_zone: self.time_zone.clone(),
            null_words: self.null_words.iter().map(|word| word.trim().into()).collect(),
            decimal: self.decimal,
            records: self.records.clone(),
            drop: self.drop.clone(),
            bad_rows: self.bad_rows,
        };
        Options {
            settings,
            tags: self.tags.clone(),
            header_line: self.header_line.map(NonZeroU64::get),
        }
    }

    /// Returns the format that the flags name, or `None` if it is to be detected from the input.
    pub(super) fn format(&self) -> Result<Option<Format>> {
        let name = self.format.or(self.delimiter.map(|_| FormatName::Csv));
        ensure!(
            self.delimiter.is_none() || name == Some(FormatName::Csv),
            "--delimiter is for CSV only"
        );
        Ok(name.map(|name| match name {
            FormatName::Csv => Format::Text(Some(read::Format::Csv(self.delimiter))),
            FormatName::Jsonl => Format::Text(Some(read::Format::Json)),
            FormatName::Parquet => Format::Parquet,
            FormatName::Arrow => Format::Arrow,
            FormatName::Tsfile => Format::TsFile,
        }))
    }
}

fn delimiter(text: &str) -> Result<u8> {
    if matches!(text, "tab" | r"\t") {
        return Ok(b'\t');
    }
    ensure!(text.len() == 1, "give one ASCII character, or \"tab\"");
    Ok(text.as_bytes()[0])
}
