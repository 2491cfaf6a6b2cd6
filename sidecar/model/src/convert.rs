//! Conversions of a written column to the stream's type, allowed only when nothing is lost.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, new_null_array},
    compute::{CastOptions, cast, cast_with_options, kernels::cmp::distinct},
    datatypes::{
        DataType, Date32Type, Float32Type, Float64Type, Int64Type, TimeUnit,
        TimestampNanosecondType,
    },
    util::display::array_value_to_string,
};

use crate::{ColumnType, Invalid, invalid, limits, time::Precision};

/// An error reads as the end of a sentence that names the column.
pub fn convert(
    values: &ArrayRef,
    target: ColumnType,
    precision: Precision,
) -> Result<ArrayRef, Invalid> {
    let (from, to) = (values.data_type(), target.arrow());
    if *from == to {
        return within_calendar(values.clone());
    }
    if values.logical_null_count() == values.len() {
        return Ok(new_null_array(&to, values.len()));
    }
    let Some(source) = ColumnType::holding(from) else {
        return Err(invalid!("the batch has Arrow type {from} there, which cannot be stored"));
    };
    match (from, target) {
        (DataType::Dictionary(_, unpacked), _) => {
            convert(&strict_cast(values, unpacked)?, target, precision)
        }
        // Every half fits a float. Casting back would change a NaN's bits, and so seem to lose it.
        (DataType::Float16, _) => convert(&cast(values, &DataType::Float32)?, target, precision),
        (DataType::Timestamp(unit, _), ColumnType::Timestamp) => {
            timestamps(values, nanos_per(*unit))
        }
        (_, ColumnType::Timestamp) if source.is_integer() => {
            timestamps(values, precision.nanos_per_tick())
        }
        (_, ColumnType::String | ColumnType::Blob) if source == target => strict_cast(values, &to),
        _ if source == target || (source.is_number() && target.is_number()) => {
            within_calendar(exactly(values, &to)?)
        }
        _ => Err(invalid!("the batch has {source} there")),
    }
}

/// Arrow's dates reach millions of years further than any file or client that they go out to.
fn within_calendar(values: ArrayRef) -> Result<ArrayRef, Invalid> {
    let mut days = values.as_primitive_opt::<Date32Type>().into_iter().flatten();
    match days.position(|days| days.is_some_and(|days| !limits::DATE_DAYS.contains(&days))) {
        Some(row) => Err(invalid!("row {} of the batch is outside the years 1 to 9999", row + 1)),
        None => Ok(values),
    }
}

/// A cast that fails where Arrow's default would give null.
pub fn strict_cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, Invalid> {
    Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Nothing is lost when casting back gives the same value.
fn exactly(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, Invalid> {
    let converted = cast(values, to)?;
    let back = cast(&converted, values.data_type())?;
    let differs = distinct(&unsigned_zero(values), &unsigned_zero(&back))?;
    match differs.values().set_indices().find(|row| !(is_nan(values, *row) && is_nan(&back, *row)))
    {
        None => Ok(converted),
        Some(row) => {
            let value = array_value_to_string(values, row)?;
            Err(invalid!("{value}, in row {} of the batch, does not fit exactly", row + 1))
        }
    }
}

/// A cast keeps a NaN, but not the bits that Arrow compares it by.
fn is_nan(values: &ArrayRef, row: usize) -> bool {
    let double = values.as_primitive_opt::<Float64Type>().map(|values| values.value(row).is_nan());
    let float = values.as_primitive_opt::<Float32Type>().map(|values| values.value(row).is_nan());
    values.is_valid(row) && double.or(float) == Some(true)
}

fn timestamps(ticks: &ArrayRef, nanos_per_tick: i64) -> Result<ArrayRef, Invalid> {
    let nanos = strict_cast(ticks, &DataType::Int64)?
        .as_primitive::<Int64Type>()
        .try_unary::<_, TimestampNanosecondType, _>(|tick| {
        tick.checked_mul(nanos_per_tick)
            .ok_or_else(|| invalid!("the time {tick} is outside the years 1678 to 2261"))
    })?;
    Ok(Arc::new(nanos.with_data_type(ColumnType::Timestamp.arrow())))
}

fn nanos_per(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Turns `-0.0` into `0.0`. Arrow compares floats by their bits, and would tell the two apart.
pub fn unsigned_zero(values: &ArrayRef) -> ArrayRef {
    match values.data_type() {
        DataType::Float32 => {
            Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(|x| x + 0.0))
        }
        DataType::Float64 => {
            Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(|x| x + 0.0))
        }
        _ => values.clone(),
    }
}
