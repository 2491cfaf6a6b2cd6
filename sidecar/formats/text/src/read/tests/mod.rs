//! Tests of reading, from bytes to batches. They cover the parsers and inference together.

mod bad_rows;
mod dialects;
mod json;
mod layout;
mod pipes;
mod times;
mod typed;
mod values;

use std::sync::Arc;

use arrow::array::RecordBatch;
use itertools::Itertools;
use runnel_model::{Column, InputSettings};
use runnel_records::excerpt;

use super::*;
use crate::write::{Cell, Cells};

/// The start of 2027.
const NOW_NANOS: i64 = 1_798_761_600_000_000_000;

/// The options and the target stream of a test.
#[derive(Default, Clone)]
struct Setup {
    options: Options,
    target: Target,
}

/// Parses flags like `time-zone=UTC; null=-`.
fn with(flags: &str) -> Setup {
    let mut options = Options::default();
    for (flag, value) in flags.split("; ").filter_map(|flag| flag.split_once('=')) {
        let names = || value.split(',').map(|name| name.parse().unwrap()).collect();
        let InputSettings {
            time_column,
            time_format,
            time_zone,
            null_words,
            decimal,
            records,
            drop,
            bad_rows,
            ..
        } = &mut options.settings;
        match flag {
            "time-column" => *time_column = Some(value.parse().unwrap()),
            "time-format" => *time_format = Some(value.parse().unwrap()),
            "time-zone" => *time_zone = Some(value.parse().unwrap()),
            "null" => *null_words = value.split(',').map(String::from).collect(),
            "decimal" => *decimal = Some(value.parse().unwrap()),
            "records" => *records = Some(value.parse().unwrap()),
            "drop" => *drop = names(),
            "bad-rows" => *bad_rows = Some(value.parse().unwrap()),
            "tags" => options.tags = names(),
            "header-line" => options.header_line = Some(value.parse().unwrap()),
            other => panic!("there is no flag {other}"),
        }
    }
    Setup { options, target: Target::default() }
}

impl Setup {
    /// Gives the target stream columns like `temp double`.
    fn with_columns(mut self, columns: &[&str]) -> Self {
        let column = |text: &&str| {
            text.split_once(' ').map(|(name, kind)| Column::parse(name, kind, "").unwrap())
        };
        self.target.columns =
            ["event_time timestamp"].iter().chain(columns).filter_map(column).collect();
        self
    }

    /// Moves the settings from the user's options to the stream's defaults.
    fn by_default(mut self) -> Self {
        self.target.defaults = std::mem::take(&mut self.options.settings);
        self
    }

    fn rules(&self) -> Arc<Rules> {
        Rules::new(self.options.clone(), self.target.clone(), NOW_NANOS).unwrap()
    }

    fn whole(&self, input: &[u8]) -> Result<Whole, String> {
        whole(|| input, None, &self.rules(), usize::MAX)
            .map(Option::unwrap)
            .map_err(|cause| cause.0)
    }

    fn read(&self, input: impl AsRef<[u8]>) -> Result<String, String> {
        self.whole(input.as_ref()).map(|whole| render(&whole.batch))
    }

    #[track_caller]
    fn gives(&self, input: &str, expected: &str) {
        assert_eq!(self.read(input).as_deref(), Ok(expected), "{}", excerpt(input));
    }

    #[track_caller]
    fn refuses(&self, input: &str, causes: &[&str]) {
        let outcome = self.read(input);
        let names_all =
            outcome.as_ref().is_err_and(|error| causes.iter().all(|cause| error.contains(cause)));
        assert!(names_all, "{:?}: {outcome:?}", excerpt(input));
    }
}

#[track_caller]
fn gives(input: &str, expected: &str) {
    with("").gives(input, expected);
}

#[track_caller]
fn refuses(input: &str, causes: &[&str]) {
    with("").refuses(input, causes);
}

/// Formats rows like `10:00 site='a' temp=4.5`, separated by ` | `. Nulls are left out, and so are
/// the date 2024-05-01 and seconds that are zero.
fn render(batch: &RecordBatch) -> String {
    let cells = Cells::of(batch).unwrap();
    let render_cell = |(name, cell): (&String, &Cell)| match cell {
        Cell::Null => None,
        Cell::Text(text) => Some(format!("{name}='{text}'")),
        _ if name == "event_time" => {
            let time = cell.text()?.trim_start_matches("2024-05-01T");
            Some(time.strip_suffix(":00Z").unwrap_or(time).to_owned())
        }
        _ => Some(format!("{name}={}", cell.text()?)),
    };
    let row = |row| cells.names.iter().zip(cells.row(row)).filter_map(render_cell).join(" ");
    (0..cells.row_count).map(row).join(" | ")
}
