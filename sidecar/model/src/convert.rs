//! Converts a written column to the stream's type, but only if no value changes.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, new_null_array},
    compute::{CastOptions, cast, cast_with_options, kernels::cmp::distinct, nullif},
    datatypes::{
        DataType, Date32Type, Decimal128Type, DecimalType, Float32Type, Float64Type, Int64Type,
        TimeUnit, TimestampNanosecondType,
    },
    error::ArrowError,
    util::display::array_value_to_string,
};

use crate::{
    column::ColumnType,
    invalid,
    invalid::Invalid,
    limits::{self, DATE_YEARS, TIME_YEARS},
    time::Precision,
};

/// Converts `values` to `target`. Integers that become timestamps are counted in `precision`.
///
/// Fails if a value would change. The message is the end of a sentence whose start names the
/// column.
pub fn convert(
    values: &ArrayRef,
    target: ColumnType,
    precision: Precision,
) -> Result<ArrayRef, Invalid> {
    let from = values.data_type();
    let to = target.arrow();
    if *from == to {
        return within_range(values.clone());
    }
    if values.logical_null_count() == values.len() {
        return Ok(new_null_array(&to, values.len()));
    }
    let Some(source) = ColumnType::from_arrow(from) else {
        return Err(invalid!("the batch has Arrow type {from} there, which cannot be stored"));
    };
    match (from, target) {
        (DataType::Dictionary(_, unpacked), _) => {
            convert(&strict_cast(values, unpacked)?, target, precision)
        }
        // Every 16-bit float fits a 32-bit one, so skip the round trip in `exactly`. It would
        // change a NaN's bits, and report that as a loss.
        (DataType::Float16, _) => convert(&cast(values, &DataType::Float32)?, target, precision),
        (DataType::Timestamp(unit, _), ColumnType::Timestamp) => {
            timestamps(values, nanos_per(*unit))
        }
        (_, ColumnType::Timestamp) if source.is_integer() => {
            timestamps(values, precision.nanos_per_tick())
        }
        (_, ColumnType::String | ColumnType::Blob) if source == target => strict_cast(values, &to),
        _ if source == target || (source.is_number() && target.is_number()) => {
            within_precision(values)?;
            within_range(exactly(values, &to)?)
        }
        _ => Err(invalid!("the batch has {source} there")),
    }
}

/// Refuses the values that an Arrow array can hold, but its column's type cannot.
fn within_range(values: ArrayRef) -> Result<ArrayRef, Invalid> {
    within_precision(&values)?;
    within_calendar(values)
}

/// Arrow does not check a decimal's digits against the precision that its type states.
fn within_precision(values: &ArrayRef) -> Result<(), Invalid> {
    let Some(decimals) = values.as_primitive_opt::<Decimal128Type>() else { return Ok(()) };
    let precision = decimals.precision();
    let is_too_long = |value| !Decimal128Type::is_valid_decimal_precision(value, precision);
    match decimals.iter().position(|value| value.is_some_and(is_too_long)) {
        Some(_) if values.len() == 1 => {
            Err(invalid!("the number has more than {precision} digits"))
        }
        Some(row) => Err(invalid!("row {} of the batch has more than {precision} digits", row + 1)),
        None => Ok(()),
    }
}

/// Refuses dates outside [`limits::DATE_DAYS`]. Arrow's dates span millions of years, which the
/// files and clients that later receive them cannot represent.
fn within_calendar(values: ArrayRef) -> Result<ArrayRef, Invalid> {
    let mut days = values.as_primitive_opt::<Date32Type>().into_iter().flatten();
    match days.position(|days| days.is_some_and(|days| !limits::DATE_DAYS.contains(&days))) {
        Some(_) if values.len() == 1 => Err(invalid!("the date is outside the years {DATE_YEARS}")),
        Some(row) => {
            Err(invalid!("row {} of the batch is outside the years {DATE_YEARS}", row + 1))
        }
        None => Ok(values),
    }
}

/// Casts `values`, and fails on a value that Arrow's default cast would turn into null.
pub fn strict_cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, Invalid> {
    Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Casts `values`, and fails unless casting back gives the same values.
fn exactly(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, Invalid> {
    let converted = cast(values, to)?;
    let back = cast(&converted, values.data_type())?;
    let differs = distinct(&unsigned_zero(values), &unsigned_zero(&back))?;
    match differs.values().set_indices().find(|row| !(is_nan(values, *row) && is_nan(&back, *row)))
    {
        None => Ok(converted),
        Some(row) => {
            let value = array_value_to_string(values, row)?;
            Err(match values.len() {
                1 => invalid!("{value} does not fit exactly"),
                _ => invalid!("{value}, in row {} of the batch, does not fit exactly", row + 1),
            })
        }
    }
}

/// NaNs need their own check: a cast keeps a NaN, but may change the bits by which Arrow compares
/// it.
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
            .ok_or_else(|| invalid!("the time {tick} is outside the years {TIME_YEARS}"))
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
        DataType::Float32 => Arc::new(
            values.as_primitive::<Float32Type>().unary::<_, Float32Type>(|value| value + 0.0),
        ),
        DataType::Float64 => Arc::new(
            values.as_primitive::<Float64Type>().unary::<_, Float64Type>(|value| value + 0.0),
        ),
        _ => values.clone(),
    }
}

/// Whether each value is NaN, which is null for a null. `None` unless the values are floating.
pub fn nan_flags(values: &ArrayRef) -> Option<BooleanArray> {
    let doubles = values.as_primitive_opt::<Float64Type>();
    let floats = values.as_primitive_opt::<Float32Type>();
    let of_doubles = doubles.map(|doubles| BooleanArray::from_unary(doubles, f64::is_nan));
    of_doubles.or_else(|| floats.map(|floats| BooleanArray::from_unary(floats, f32::is_nan)))
}

/// The values as they are compared: NaN is null, and `-0.0` is `0.0`.
pub fn comparable(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let values = unsigned_zero(values);
    match nan_flags(&values).filter(|flags| flags.true_count() > 0) {
        Some(flags) => nullif(&values, &flags),
        None => Ok(values),
    }
}
