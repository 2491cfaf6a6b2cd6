//! Functions that convert between types.

use std::sync::Arc;

use arrow::{
    array::{AsArray, TimestampNanosecondArray},
    datatypes::{DECIMAL128_MAX_PRECISION, Int64Type, TimestampNanosecondType},
};
use runnel_model::{ColumnType, Invalid, convert, strict_cast, time};

use super::{
    call::{Call, Checked},
    text::strings,
};
use crate::typed::TypedExpr;

/// Checks an argument that is to be cast to a number. A time becomes a count of the cluster's
/// precision unit since 1970.
fn numeric(call: &Call<'_>) -> Checked {
    let argument = call.argument_where(
        0,
        "a number, a string, a boolean or a time",
        ColumnType::String,
        |kind| kind != ColumnType::Date,
    )?;
    let nanos_per_tick = call.scope.precision.nanos_per_tick();
    Ok(match argument.kind {
        ColumnType::Blob => argument.cast(ColumnType::String),
        ColumnType::Boolean => argument.cast(ColumnType::Int64),
        ColumnType::Timestamp => argument.map(ColumnType::Int64, move |times| {
            let times = times.as_primitive::<TimestampNanosecondType>();
            Ok(Arc::new(times.unary::<_, Int64Type>(|nanos| nanos.div_euclid(nanos_per_tick))))
        }),
        _ => argument,
    })
}

pub(super) fn to_int(call: &Call<'_>) -> Checked {
    Ok(numeric(call)?.cast(ColumnType::Int64))
}

pub(super) fn to_float(call: &Call<'_>) -> Checked {
    Ok(numeric(call)?.cast(ColumnType::Double))
}

pub(super) fn to_decimal(call: &Call<'_>) -> Checked {
    let precision = call.digit_count(1, 1..=DECIMAL128_MAX_PRECISION)?;
    Ok(numeric(call)?
        .cast(ColumnType::Decimal { precision, scale: call.digit_count(2, 0..=precision)? }))
}

pub(super) fn to_bytes(call: &Call<'_>) -> Checked {
    Ok(call.text_or_blob(0)?.cast(ColumnType::Blob))
}

pub(super) fn to_timestamp(call: &Call<'_>) -> Checked {
    let accepts = |kind| !matches!(kind, ColumnType::Boolean | ColumnType::Blob);
    let argument = call.argument_where(
        0,
        "a number, a string, a date or a time",
        ColumnType::String,
        accepts,
    )?;
    let precision = call.scope.precision;
    Ok(match argument.kind {
        ColumnType::Timestamp => argument,
        ColumnType::String | ColumnType::Date => {
            read_times(argument.cast(ColumnType::String), move |text| time::parse(text, precision))
        }
        _ => argument.map(ColumnType::Timestamp, move |ticks| {
            convert(
                &strict_cast(ticks, &ColumnType::Int64.arrow())?,
                ColumnType::Timestamp,
                precision,
            )
        }),
    })
}

/// Converts a string expression to timestamps, with `read` parsing each value.
pub(super) fn read_times(
    text: TypedExpr,
    read: impl Fn(&str) -> Result<i64, Invalid> + Send + Sync + 'static,
) -> TypedExpr {
    text.map(ColumnType::Timestamp, move |texts| {
        let times = strings(texts).iter().map(|text| text.map(&read).transpose());
        let times = times.collect::<Result<TimestampNanosecondArray, _>>()?;
        Ok(Arc::new(times.with_data_type(ColumnType::Timestamp.arrow())))
    })
}
