//! Parses cells of text into each column type.

use std::sync::Arc;

use arrow::{
    array::{
        ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array,
        Float64Array, Int32Array, Int64Array, StringArray, TimestampNanosecondArray,
    },
    compute::kernels::cast_utils::parse_decimal,
    datatypes::Decimal128Type,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::civil;

use crate::{
    column::ColumnType,
    invalid,
    invalid::Invalid,
    time::{self, Precision},
};

/// The key of the Arrow metadata that marks a string field as text still to be parsed.
///
/// A writer that does not know the stream's types sends such text, and the node parses it in the
/// stream's type. The metadata's value is the writer's guess at a type, which is used if the column
/// is new. It is empty if the cells suggest no type.
pub const GUESS_KEY: &str = "runnel.guess";
/// A double holds every integer up to this one exactly.
pub const MAX_EXACT_INTEGER: u64 = 1 << f64::MANTISSA_DIGITS;
const SECONDS_PER_DAY: i64 = 86_400;

/// The row of a cell that cannot be parsed, and the cause.
pub type CellError = (usize, Invalid);

/// Parses `cells` into an array of type `kind`. Integer timestamps are counted in `precision`.
pub fn parse<'a>(
    cells: impl Iterator<Item = Option<&'a str>>,
    kind: ColumnType,
    precision: Precision,
) -> Result<ArrayRef, CellError> {
    fn each<'a, T, A: FromIterator<Option<T>>>(
        cells: impl Iterator<Item = Option<&'a str>>,
        parse: impl Fn(&str) -> Result<T, Invalid>,
    ) -> Result<A, CellError> {
        let cell = |(row, cell): (usize, Option<&str>)| {
            let text = value(cell.map(str::trim_ascii));
            text.map(&parse).transpose().map_err(|cause| (row, cause))
        };
        cells.enumerate().map(cell).collect()
    }
    Ok(match kind {
        ColumnType::String => Arc::new(cells.collect::<StringArray>()),
        ColumnType::Boolean => Arc::new(each::<_, BooleanArray>(cells, boolean)?),
        ColumnType::Int32 => Arc::new(each::<i32, Int32Array>(cells, |text| integer(text, kind))?),
        ColumnType::Int64 => Arc::new(each::<i64, Int64Array>(cells, |text| integer(text, kind))?),
        ColumnType::Float => Arc::new(each::<_, Float32Array>(cells, float)?),
        ColumnType::Double => Arc::new(each::<_, Float64Array>(cells, double)?),
        ColumnType::Blob => Arc::new(each::<_, BinaryArray>(cells, blob)?),
        ColumnType::Date => Arc::new(each::<_, Date32Array>(cells, date)?),
        ColumnType::Timestamp => {
            let times: TimestampNanosecondArray = each(cells, |text| time::parse(text, precision))?;
            Arc::new(times.with_data_type(kind.arrow()))
        }
        ColumnType::Decimal { precision, scale } => {
            let decimals: Decimal128Array = each(cells, |text| decimal(text, precision, scale))?;
            Arc::new(decimals.with_data_type(kind.arrow()))
        }
    })
}

/// Returns the cell's text, or `None` if it is empty or a usual word for null. String columns keep
/// such words, and do not use this.
pub fn value(cell: Option<&str>) -> Option<&str> {
    cell.filter(|text| !matches!(*text, "" | "NA" | "N/A" | "n/a" | "#N/A" | "null" | "NULL"))
}

fn mismatch(text: &str, kind: ColumnType) -> Invalid {
    invalid!("{:?} does not fit the type {kind}", &text[..text.floor_char_boundary(80)])
}

fn boolean(text: &str) -> Result<bool, Invalid> {
    match text.to_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(mismatch(text, ColumnType::Boolean)),
    }
}

/// Parses an integer. A zero fraction is accepted, as in `3.0`. `kind` names the type in the error.
pub fn integer<T: TryFrom<i128>>(text: &str, kind: ColumnType) -> Result<T, Invalid> {
    let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < MAX_EXACT_INTEGER as f64;
    let whole = text
        .parse()
        .ok()
        .or_else(|| text.parse().ok().filter(is_whole).map(|number: f64| number as i128));
    whole.and_then(|number| number.try_into().ok()).ok_or_else(|| mismatch(text, kind))
}

/// Parses a double. Fails on an overflow, and on an integer so large that a double might round it.
pub fn double(text: &str) -> Result<f64, Invalid> {
    let is_too_long = || {
        let digits = text.trim_start_matches(['-', '+']);
        digits.len() > 15
            && digits.bytes().all(|byte| byte.is_ascii_digit())
            && !digits.parse().is_ok_and(|number: u128| number <= u128::from(MAX_EXACT_INTEGER))
    };
    let overflows =
        |number: &f64| number.is_infinite() && text.contains(|char: char| char.is_ascii_digit());
    text.parse()
        .ok()
        .filter(|number| !overflows(number) && !is_too_long())
        .ok_or_else(|| mismatch(text, ColumnType::Double))
}

fn float(text: &str) -> Result<f32, Invalid> {
    let fits = |number: &f32| double(text).is_ok_and(|wide| wide.is_finite() == number.is_finite());
    text.parse().ok().filter(fits).ok_or_else(|| mismatch(text, ColumnType::Float))
}

/// Arrow's parser silently drops digits past the scale, so this checks for them first.
fn decimal(text: &str, precision: u8, scale: u8) -> Result<i128, Invalid> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let places =
        digits.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len());
    let is_exact = exponent
        .parse()
        .is_ok_and(|exponent: i16| places as i64 - i64::from(exponent) <= scale.into());
    let parsed = is_exact
        .then(|| parse_decimal::<Decimal128Type>(text, precision, scale.cast_signed()).ok());
    parsed.flatten().ok_or_else(|| mismatch(text, ColumnType::Decimal { precision, scale }))
}

/// Decodes a blob from Base64.
pub fn blob(text: &str) -> Result<Vec<u8>, Invalid> {
    BASE64_STANDARD.decode(text).map_err(|cause| invalid!("a blob is written in base64: {cause}"))
}

fn date(text: &str) -> Result<i32, Invalid> {
    let date =
        time::parse_date(text).map_err(|cause| invalid!("{text:?} is not a date: {cause}"))?;
    Ok((date.duration_since(civil::date(1970, 1, 1)).as_secs() / SECONDS_PER_DAY) as i32)
}
