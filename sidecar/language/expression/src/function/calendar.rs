//! Functions of dates and times, all in UTC.

use std::sync::Arc;

use arrow::{
    array::{AsArray, StringBuilder},
    compute::{DatePart, date_part},
    datatypes::TimestampNanosecondType,
};
use jiff::{Timestamp, fmt::strtime, tz::TimeZone};
use runnel_model::{ColumnType, Invalid, invalid};
use runnel_syntax::Diagnostic;

use super::{
    call::{Call, Checked},
    convert::read_times,
};
use crate::typed::{Node, TypedExpr};

pub(super) fn now(_: &Call<'_>) -> Checked {
    Ok(TypedExpr { kind: ColumnType::Timestamp, node: Node::Now })
}

pub(super) fn part(call: &Call<'_>, part: DatePart) -> Checked {
    let is_dated = |kind| matches!(kind, ColumnType::Timestamp | ColumnType::Date);
    let time = call.argument_where(0, "a time or a date", ColumnType::Timestamp, is_dated)?;
    Ok(time
        .map(ColumnType::Int32, move |times| Ok(date_part(times, part)?))
        .cast(ColumnType::Int64))
}

pub(super) fn format_date(call: &Call<'_>) -> Checked {
    let format = format(call)?;
    Ok(TypedExpr::call(
        ColumnType::String,
        vec![call.argument_as(0, ColumnType::Timestamp)?],
        move |arguments, frame| {
            let mut texts = StringBuilder::new();
            for time in arguments[0].as_primitive::<TimestampNanosecondType>() {
                texts.append_option(time.map(|nanos| formatted(&format, nanos)).transpose()?);
                frame.check_size(texts.values_slice().len())?;
            }
            Ok(Arc::new(texts.finish()))
        },
    ))
}

pub(super) fn parse_date(call: &Call<'_>) -> Checked {
    let format = format(call)?;
    // Reject a format that cannot parse its own output, since every row would fail.
    let unusable =
        |cause| call.error(1, format_args!("no time can be read with this format: {cause}"));
    formatted(&format, 0).and_then(|sample| parsed(&format, &sample)).map_err(unusable)?;
    Ok(read_times(call.argument_as(0, ColumnType::String)?, move |text| parsed(&format, text)))
}

/// Returns the second argument, checked as a strftime format.
fn format(call: &Call<'_>) -> Result<String, Diagnostic> {
    let format = call.string_literal(1, "a strftime format")?;
    formatted(format, 0).map(|_| format.to_owned()).map_err(|cause| call.error(1, cause))
}

fn formatted(format: &str, nanos: i64) -> Result<String, Invalid> {
    let text = Timestamp::from_nanosecond(nanos.into())
        .and_then(|time| strtime::format(format, &time.to_zoned(TimeZone::UTC)));
    text.map_err(|cause| invalid!("{cause}"))
}

/// Parses a time. One with no offset is in UTC, and a date alone is at midnight.
fn parsed(format: &str, text: &str) -> Result<i64, Invalid> {
    let time = strtime::parse(format, text).and_then(|parts| {
        match parts.offset().is_some() || parts.timestamp().is_some() {
            true => parts.to_timestamp(),
            false => TimeZone::UTC.to_timestamp(parts.to_datetime()?),
        }
    });
    let nanos = time.map_err(|cause| invalid!("{cause}"))?.as_nanosecond();
    nanos.try_into().map_err(|_| invalid!("the time {text:?} is outside the years 1678 to 2261"))
}
