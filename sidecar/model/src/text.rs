//! What a cell of text means in each type.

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
    ColumnType, Invalid, invalid,
    time::{self, Precision},
};

/// Marks a field of strings that is to be read in the stream's type, which its writer did not know.
/// The value is the type for a column that is new, or empty if the cells suggest none.
pub const GUESS_KEY: &str = "runnel.guess";
/// The greatest integer below which a double holds every one.
const EXACT_IN_A_DOUBLE: u128 = 1 << 53;
const SECONDS_PER_DAY: i64 = 86_400;

/// A cell that cannot be read: its row, and the cause.
pub type Fault = (usize, Invalid);

pub fn parse<'a>(
    cells: impl Iterator<Item = Option<&'a str>>,
    kind: ColumnType,
    precision: Precision,
) -> Result<ArrayRef, Fault> {
    fn each<'a, T, A: FromIterator<Option<T>>>(
        cells: impl Iterator<Item = Option<&'a str>>,
        parse: impl Fn(&str) -> Result<T, Invalid>,
    ) -> Result<A, Fault> {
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

/// The cell's text, unless it stands for null in a column that is not text.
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

/// A whole number may be written with a fraction, like 3.0.
pub fn integer<T: TryFrom<i128>>(text: &str, kind: ColumnType) -> Result<T, Invalid> {
    let is_whole = |it: &f64| it.fract() == 0.0 && it.abs() < EXACT_IN_A_DOUBLE as f64;
    let whole =
        text.parse().ok().or_else(|| text.parse().ok().filter(is_whole).map(|it: f64| it as i128));
    whole.and_then(|it| it.try_into().ok()).ok_or_else(|| mismatch(text, kind))
}

pub fn double(text: &str) -> Result<f64, Invalid> {
    let is_too_long = || {
        let digits = text.trim_start_matches(['-', '+']);
        digits.len() > 15
            && digits.bytes().all(|byte| byte.is_ascii_digit())
            && !digits.parse().is_ok_and(|it: u128| it <= EXACT_IN_A_DOUBLE)
    };
    let overflows = |it: &f64| it.is_infinite() && text.contains(|c: char| c.is_ascii_digit());
    text.parse()
        .ok()
        .filter(|it| !overflows(it) && !is_too_long())
        .ok_or_else(|| mismatch(text, ColumnType::Double))
}

fn float(text: &str) -> Result<f32, Invalid> {
    let fits = |it: &f32| double(text).is_ok_and(|wide| wide.is_finite() == it.is_finite());
    text.parse().ok().filter(fits).ok_or_else(|| mismatch(text, ColumnType::Float))
}

/// Arrow's parser drops the digits past the scale, so those are looked for first.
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

pub fn blob(text: &str) -> Result<Vec<u8>, Invalid> {
    BASE64_STANDARD.decode(text).map_err(|cause| invalid!("a blob is written in base64: {cause}"))
}

fn date(text: &str) -> Result<i32, Invalid> {
    let date =
        time::parse_date(text).map_err(|cause| invalid!("{text:?} is not a date: {cause}"))?;
    Ok((date.duration_since(civil::date(1970, 1, 1)).as_secs() / SECONDS_PER_DAY) as i32)
}
