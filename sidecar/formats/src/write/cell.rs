//! Values as text, the same in every format.

use arrow::{
    array::{ArrayRef, AsArray},
    datatypes::{DataType, Float32Type, Float64Type, TimestampNanosecondType},
    util::display::{ArrayFormatter, FormatOptions},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use runnel_model::{Invalid, time};

pub enum Cell {
    Null,
    /// A number or boolean, which JSON takes without quotes.
    Bare(String),
    Text(String),
}

impl Cell {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Null => None,
            Self::Bare(text) | Self::Text(text) => Some(text),
        }
    }
}

pub(super) fn cells(column: &ArrayRef) -> Result<Vec<Cell>, Invalid> {
    fn each<T>(values: impl IntoIterator<Item = Option<T>>, cell: impl Fn(T) -> Cell) -> Vec<Cell> {
        values.into_iter().map(|value| value.map_or(Cell::Null, &cell)).collect()
    }
    Ok(match column.data_type() {
        DataType::Float32 => each(column.as_primitive::<Float32Type>(), |it| {
            float(format!("{it:?}"), it.is_finite())
        }),
        DataType::Float64 => each(column.as_primitive::<Float64Type>(), |it| {
            float(format!("{it:?}"), it.is_finite())
        }),
        DataType::Binary => {
            each(column.as_binary::<i32>(), |bytes| Cell::Text(BASE64_STANDARD.encode(bytes)))
        }
        DataType::Timestamp(..) => {
            each(column.as_primitive::<TimestampNanosecondType>(), |nanos| {
                Cell::Text(time::format(nanos).to_string())
            })
        }
        other => {
            let formatter = ArrayFormatter::try_new(column, &FormatOptions::new())?;
            let cell = if other.is_numeric() || *other == DataType::Boolean {
                Cell::Bare
            } else {
                Cell::Text
            };
            let rows = (0..column.len()).map(|row| column.is_valid(row).then_some(row));
            each(rows, |row| cell(formatter.value(row).to_string()))
        }
    })
}

/// A whole number loses its `.0`. JSON has no NaN or infinity, so those are text.
fn float(mut text: String, is_finite: bool) -> Cell {
    text.truncate(text.strip_suffix(".0").map_or(text.len(), str::len));
    if is_finite { Cell::Bare(text) } else { Cell::Text(text) }
}
