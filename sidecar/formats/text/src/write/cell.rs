//! Formats values as text, in the same way for every output format.

use arrow::{
    array::{ArrayRef, AsArray},
    datatypes::{DataType, Float32Type, Float64Type, TimeUnit, TimestampNanosecondType},
    util::display::{ArrayFormatter, FormatOptions},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use runnel_model::{Invalid, text::MAX_EXACT_INTEGER, time};

/// One formatted value. The variant tells an output format whether it needs quotes.
pub enum Cell {
    Null,
    /// A number or a boolean, which JSON writes without quotes.
    Bare(String),
    /// A time, a date, NaN or an infinity. JSON needs quotes around it, but CSV does not.
    Formatted(String),
    /// A string, or a blob in base64.
    Text(String),
}

impl Cell {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Null => None,
            Self::Bare(text) | Self::Formatted(text) | Self::Text(text) => Some(text),
        }
    }
}

pub(super) fn cells(column: &ArrayRef) -> Result<Vec<Cell>, Invalid> {
    fn each<T>(values: impl IntoIterator<Item = Option<T>>, cell: impl Fn(T) -> Cell) -> Vec<Cell> {
        values.into_iter().map(|value| value.map_or(Cell::Null, &cell)).collect()
    }
    Ok(match column.data_type() {
        DataType::Float32 => each(column.as_primitive::<Float32Type>(), |value| {
            float(format!("{value:?}"), value.into())
        }),
        DataType::Float64 => {
            each(column.as_primitive::<Float64Type>(), |value| float(format!("{value:?}"), value))
        }
        DataType::Binary => {
            each(column.as_binary::<i32>(), |bytes| Cell::Text(BASE64_STANDARD.encode(bytes)))
        }
        DataType::Timestamp(TimeUnit::Nanosecond, Some(_)) => {
            each(column.as_primitive::<TimestampNanosecondType>(), |nanos| {
                Cell::Formatted(time::format(nanos).to_string())
            })
        }
        other => {
            let formatter = ArrayFormatter::try_new(column, &FormatOptions::new())?;
            let cell = if other.is_numeric() || *other == DataType::Boolean {
                Cell::Bare
            } else if other.is_temporal() {
                Cell::Formatted
            } else {
                Cell::Text
            };
            let rows = (0..column.len()).map(|row| column.is_valid(row).then_some(row));
            each(rows, |row| cell(formatter.value(row).to_string()))
        }
    })
}

/// Drops the `.0` of a whole number. It stays on a number so large that it would be read back as an
/// exact integer, and on -0.0, which would lose its sign.
fn float(mut text: String, value: f64) -> Cell {
    if value.abs() < MAX_EXACT_INTEGER as f64 && text != "-0.0" {
        text.truncate(text.strip_suffix(".0").map_or(text.len(), str::len));
    }
    if value.is_finite() { Cell::Bare(text) } else { Cell::Formatted(text) }
}
