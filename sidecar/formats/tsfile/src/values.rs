//! A field's values, in the types that the format has.

use std::cmp::Ordering;

use arrow::{
    array::{
        Array, ArrayAccessor, ArrayRef, AsArray, BinaryArray, BooleanArray, Float32Array,
        Float64Array, Int32Array, Int64Array, StringArray,
    },
    compute::cast,
    datatypes::{DataType, Date32Type},
};
use bytes::BufMut;
use jiff::{Span, civil};
use runnel_model::{ColumnType, Invalid, invalid, time::Precision};

use crate::{put::Put, ticks::ticks};

const BOOLEAN: u8 = 0;
const INT32: u8 = 1;
const INT64: u8 = 2;
const FLOAT: u8 = 3;
const DOUBLE: u8 = 4;
const TIMESTAMP: u8 = 8;
const DATE: u8 = 9;
const BLOB: u8 = 10;
pub(crate) const STRING: u8 = 11;

pub(crate) const EPOCH: civil::Date = civil::date(1970, 1, 1);

pub(crate) enum Values {
    Boolean(BooleanArray),
    Int32(Int32Array),
    Int64(Int64Array),
    Float(Float32Array),
    Double(Float64Array),
    Timestamp(Int64Array),
    /// Each date is the decimal number `yyyymmdd`.
    Date(Int32Array),
    Blob(BinaryArray),
    String(StringArray),
}

impl Values {
    pub(crate) fn new(
        kind: ColumnType,
        array: &ArrayRef,
        precision: Precision,
    ) -> Result<Self, Invalid> {
        Ok(match kind {
            ColumnType::Boolean => Self::Boolean(array.as_boolean().clone()),
            ColumnType::Int32 => Self::Int32(array.as_primitive().clone()),
            ColumnType::Int64 => Self::Int64(array.as_primitive().clone()),
            ColumnType::Float => Self::Float(array.as_primitive().clone()),
            ColumnType::Double => Self::Double(array.as_primitive().clone()),
            ColumnType::Timestamp => Self::Timestamp(ticks(array, precision)),
            ColumnType::Date => {
                Self::Date(array.as_primitive::<Date32Type>().try_unary(date_digits)?)
            }
            ColumnType::Blob => Self::Blob(array.as_binary().clone()),
            // The format has no decimals, and text keeps every digit.
            ColumnType::String | ColumnType::Decimal { .. } => {
                Self::String(cast(array, &DataType::Utf8)?.as_string().clone())
            }
        })
    }

    pub(crate) fn type_code(&self) -> u8 {
        match self {
            Self::Boolean(_) => BOOLEAN,
            Self::Int32(_) => INT32,
            Self::Int64(_) => INT64,
            Self::Float(_) => FLOAT,
            Self::Double(_) => DOUBLE,
            Self::Timestamp(_) => TIMESTAMP,
            Self::Date(_) => DATE,
            Self::Blob(_) => BLOB,
            Self::String(_) => STRING,
        }
    }

    pub(crate) fn array(&self) -> &dyn Array {
        match self {
            Self::Boolean(array) => array,
            Self::Int32(array) | Self::Date(array) => array,
            Self::Int64(array) | Self::Timestamp(array) => array,
            Self::Float(array) => array,
            Self::Double(array) => array,
            Self::Blob(array) => array,
            Self::String(array) => array,
        }
    }

    /// Writes the values of `rows` in the encoding `PLAIN`. None of them may be null.
    pub(crate) fn put_plain(&self, rows: &[usize], out: &mut Vec<u8>) {
        match self {
            Self::Boolean(array) => at(array, rows).for_each(|value| out.put_u8(value.into())),
            Self::Int32(array) | Self::Date(array) => {
                at(array, rows).for_each(|value| out.put_varint(value))
            }
            Self::Int64(array) | Self::Timestamp(array) => {
                at(array, rows).for_each(|value| out.put_i64(value))
            }
            Self::Float(array) => at(array, rows).for_each(|value| out.put_f32(value)),
            Self::Double(array) => at(array, rows).for_each(|value| out.put_f64(value)),
            Self::Blob(array) => at(array, rows).for_each(|value| out.put_text(value)),
            Self::String(array) => at(array, rows).for_each(|value| out.put_text(value)),
        }
    }

    /// Writes the part of a chunk's statistics that depends on its type. None of `rows` may be
    /// null.
    pub(crate) fn put_statistics(&self, rows: &[usize], out: &mut Vec<u8>) {
        match self {
            Self::Boolean(array) => {
                ends(at(array, rows)).for_each(|value| out.put_u8(value.into()));
                out.put_i64(at(array, rows).map(i64::from).sum());
            }
            Self::Int32(array) | Self::Date(array) => {
                extremes_and_ends(at(array, rows), i32::cmp).for_each(|value| out.put_i32(value));
                out.put_i64(at(array, rows).map(i64::from).sum());
            }
            Self::Int64(array) | Self::Timestamp(array) => {
                extremes_and_ends(at(array, rows), i64::cmp).for_each(|value| out.put_i64(value));
                out.put_f64(at(array, rows).map(|value| value as f64).sum());
            }
            Self::Float(array) => {
                extremes_and_ends(at(array, rows), f32::total_cmp)
                    .for_each(|value| out.put_f32(value));
                out.put_f64(at(array, rows).map(f64::from).sum());
            }
            Self::Double(array) => {
                extremes_and_ends(at(array, rows), f64::total_cmp)
                    .for_each(|value| out.put_f64(value));
                out.put_f64(at(array, rows).sum());
            }
            Self::Blob(_) => {}
            Self::String(array) => {
                let texts = at(array, rows);
                ends(texts.clone())
                    .chain(extremes(texts, Ord::cmp))
                    .for_each(|value| out.put_wide_text(value));
            }
        }
    }
}

pub(crate) fn kind_of_code(type_code: u8) -> Option<ColumnType> {
    Some(match type_code {
        BOOLEAN => ColumnType::Boolean,
        INT32 => ColumnType::Int32,
        INT64 => ColumnType::Int64,
        FLOAT => ColumnType::Float,
        DOUBLE => ColumnType::Double,
        TIMESTAMP => ColumnType::Timestamp,
        DATE => ColumnType::Date,
        BLOB => ColumnType::Blob,
        STRING => ColumnType::String,
        _ => return None,
    })
}

/// The type that the footer lists for a column of type `kind`.
pub(crate) fn stored_kind(kind: ColumnType) -> ColumnType {
    if matches!(kind, ColumnType::Decimal { .. }) { ColumnType::String } else { kind }
}

fn date_digits(days: i32) -> Result<i32, Invalid> {
    let date = Span::new().try_days(days).and_then(|days| EPOCH.checked_add(days));
    let date =
        date.map_err(|_| invalid!("a TsFile cannot hold the date {days} days after 1970"))?;
    Ok(i32::from(date.year()) * 10_000 + i32::from(date.month()) * 100 + i32::from(date.day()))
}

fn at<A: ArrayAccessor + Copy>(
    array: A,
    rows: &[usize],
) -> impl DoubleEndedIterator<Item = A::Item> + Clone {
    rows.iter().map(move |row| array.value(*row))
}

/// The first value and the last.
fn ends<T>(mut values: impl DoubleEndedIterator<Item = T> + Clone) -> impl Iterator<Item = T> {
    [values.clone().next(), values.next_back()].into_iter().flatten()
}

/// The least value and the greatest.
fn extremes<T>(
    values: impl Iterator<Item = T> + Clone,
    order: fn(&T, &T) -> Ordering,
) -> impl Iterator<Item = T> {
    [values.clone().min_by(order), values.max_by(order)].into_iter().flatten()
}

fn extremes_and_ends<T>(
    values: impl DoubleEndedIterator<Item = T> + Clone,
    order: fn(&T, &T) -> Ordering,
) -> impl Iterator<Item = T> {
    extremes(values.clone(), order).chain(ends(values))
}
