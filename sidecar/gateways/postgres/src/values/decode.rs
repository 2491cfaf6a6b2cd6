//! Decodes the parameters of a prepared statement.

use std::sync::Arc;

use arrow::{
    array::*,
    compute::{CastOptions, cast_with_options},
    datatypes::{DECIMAL128_MAX_PRECISION, DataType, IntervalMonthDayNano},
};
use bytes::Buf;
use runnel_model::{Invalid, invalid};
use runnel_sql::PostgresType::{self, *};

use super::{
    format::{EPOCH_DAYS, EPOCH_MICROS},
    numeric,
};
use crate::failure::Failure;

/// The type that a client has given a parameter. `None` if it leaves that to the statement.
pub(crate) fn declared_type(oid: u32) -> Result<Option<PostgresType>, Failure> {
    const UNKNOWN: u32 = 705;
    const NAME: u32 = 19;
    const BPCHAR: u32 = 1042;
    match (oid, PostgresType::with_oid(oid)) {
        (0 | UNKNOWN, _) => Ok(None),
        (NAME | BPCHAR, _) => Ok(Some(Text)),
        (_, Some(kind)) => Ok(Some(kind)),
        _ => Err(Failure::unsupported(format!(
            "a parameter cannot have the type with OID {oid}; give a list as one parameter for each item"
        ))),
    }
}

/// Returns an array of the one value.
pub(crate) fn decode_parameter(
    bytes: Option<&[u8]>,
    kind: PostgresType,
    is_binary: bool,
    time_zone: &str,
) -> Result<ArrayRef, Invalid> {
    let arrow_kind = kind.arrow(time_zone);
    let Some(bytes) = bytes else { return Ok(new_null_array(&arrow_kind, 1)) };
    let unreadable =
        || invalid!("this is no {} that Runnel can hold", format!("{kind:?}").to_lowercase());
    let text = || str::from_utf8(bytes).map_err(|_| invalid!("this is not UTF-8"));
    match (kind, is_binary) {
        (Numeric, true) => decimal(&numeric::decode(bytes).ok_or_else(unreadable)?),
        (Numeric, false) => decimal(text()?.trim()),
        (Bytea, false) => {
            Ok(Arc::new(BinaryArray::from_iter_values([from_hex(text()?).ok_or_else(unreadable)?])))
        }
        (Text | Varchar, _) | (_, false) => convert(&StringArray::from(vec![text()?]), &arrow_kind),
        (_, true) => convert(&from_binary(bytes, kind).ok_or_else(unreadable)?, &arrow_kind),
    }
}

fn convert(value: &dyn Array, kind: &DataType) -> Result<ArrayRef, Invalid> {
    Ok(cast_with_options(value, kind, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// A decimal with just the digits that `text` has, or a double if it is not written as a plain number.
fn decimal(text: &str) -> Result<ArrayRef, Invalid> {
    let text = text.strip_suffix('.').unwrap_or(text);
    let unsigned = text.trim_start_matches(['-', '+']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let precision = (whole.trim_start_matches('0').len() + fraction.len()).max(1);
    let is_plain = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let kind = match is_plain && precision <= DECIMAL128_MAX_PRECISION.into() {
        true => DataType::Decimal128(precision as u8, fraction.len() as i8),
        false => DataType::Float64,
    };
    convert(&StringArray::from(vec![text]), &kind)
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digits = text.strip_prefix("\\x")?;
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok())
        .collect()
}

fn from_binary(mut bytes: &[u8], kind: PostgresType) -> Option<ArrayRef> {
    if usize::try_from(kind.size()).is_ok_and(|size| size != bytes.len()) {
        return None;
    }
    Some(match kind {
        Bool => Arc::new(BooleanArray::from(vec![bytes.get_u8() != 0])),
        Int2 | Int4 | Int8 => Arc::new(Int64Array::from(vec![bytes.get_int(bytes.len())])),
        Float4 => Arc::new(Float32Array::from(vec![bytes.get_f32()])),
        Float8 => Arc::new(Float64Array::from(vec![bytes.get_f64()])),
        Date => Arc::new(Date32Array::from(vec![bytes.get_i32().checked_add(EPOCH_DAYS)?])),
        Time => Arc::new(Time64NanosecondArray::from(vec![bytes.get_i64().checked_mul(1_000)?])),
        Timestamp | Timestamptz => {
            let nanos = bytes.get_i64().checked_add(EPOCH_MICROS)?.checked_mul(1_000)?;
            Arc::new(
                TimestampNanosecondArray::from(vec![nanos])
                    .with_timezone_opt((kind == Timestamptz).then_some("UTC")),
            )
        }
        Interval => {
            let nanoseconds = bytes.get_i64().checked_mul(1_000)?;
            let days = bytes.get_i32();
            Arc::new(IntervalMonthDayNanoArray::from(vec![IntervalMonthDayNano::new(
                bytes.get_i32(),
                days,
                nanoseconds,
            )]))
        }
        Bytea | Text | Varchar | Numeric => Arc::new(BinaryArray::from(vec![bytes])),
    })
}
