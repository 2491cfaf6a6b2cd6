//! Encodes a result's rows. Times lose what is finer than a microsecond, as PostgreSQL has no room for it.

use std::{
    fmt::{self, Write},
    sync::Arc,
};

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    compute::cast,
    datatypes::*,
    util::display::{ArrayFormatter, FormatOptions},
};
use bytes::{BufMut, BytesMut};
use itertools::Itertools;
use pgwire::messages::data::DataRow;
use runnel_error::{Result, error};
use runnel_model::strict_cast;
use runnel_sql::PostgresType::{self, *};

use super::{
    format::{EPOCH_DAYS, EPOCH_MICROS, Formats},
    numeric,
};

const TEXT: FormatOptions<'_> = FormatOptions::new()
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"))
    .with_display_error(false);

/// Writes the value of a row that has one.
type Encoder<'a> = Box<dyn Fn(usize, &mut BytesMut) -> fmt::Result + 'a>;

pub(crate) fn encode_rows(
    batch: &RecordBatch,
    formats: &Formats,
    time_zone: &Arc<str>,
) -> Result<Vec<DataRow>> {
    let field_count = batch
        .num_columns()
        .try_into()
        .map_err(|_| error!(Invalid, "the result has too many columns"))?;
    let mut rows = vec![BytesMut::new(); batch.num_rows()];
    for (index, (column, field)) in
        batch.columns().iter().zip(batch.schema_ref().fields()).enumerate()
    {
        let kind = PostgresType::of(column.data_type());
        let column = in_usual_type(column, kind, time_zone)?;
        let encode =
            if formats.is_binary(index) { binary(&column, kind) } else { text(&column, kind) }?;
        let nulls = column.logical_nulls();
        for (row, out) in rows.iter_mut().enumerate() {
            out.put_i32(-1);
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let start = out.len();
                encode(row, out).map_err(|_| {
                    error!(Invalid, "a value of {:?} is out of range", field.name())
                })?;
                let length = (out.len() - start) as i32;
                out[start - size_of_val(&length)..start].copy_from_slice(&length.to_be_bytes());
            }
        }
    }
    Ok(rows.into_iter().map(|data| DataRow::new(data, field_count)).collect_vec())
}

/// Gives the column the one Arrow type that the encoders take for `kind`.
fn in_usual_type(column: &ArrayRef, kind: PostgresType, time_zone: &Arc<str>) -> Result<ArrayRef> {
    Ok(match kind {
        Text | Varchar | Numeric | Int2 => column.clone(),
        Int4 => strict_cast(column, &DataType::Int32)?,
        Time => cast(column, &DataType::Time64(TimeUnit::Microsecond))?,
        Timestamp | Timestamptz => {
            let zone = (kind == Timestamptz).then(|| time_zone.clone());
            let nanos = strict_cast(column, &kind.arrow(time_zone))?;
            let micros = nanos
                .as_primitive::<TimestampNanosecondType>()
                .unary::<_, TimestampMicrosecondType>(|nanos| nanos.div_euclid(1_000));
            Arc::new(micros.with_timezone_opt(zone))
        }
        _ => strict_cast(column, &kind.arrow(time_zone))?,
    })
}

fn text(column: &ArrayRef, kind: PostgresType) -> Result<Encoder<'_>> {
    Ok(match kind {
        Bool => Box::new(|row, out| {
            out.write_str(if column.as_boolean().value(row) { "t" } else { "f" })
        }),
        Bytea => Box::new(|row, out| {
            out.write_str("\\x")?;
            column
                .as_binary::<i32>()
                .value(row)
                .iter()
                .try_for_each(|byte| write!(out, "{byte:02x}"))
        }),
        Float4 => each::<Float32Type>(column, float),
        Float8 => each::<Float64Type>(column, float),
        Interval => each::<IntervalMonthDayNanoType>(column, interval),
        _ => {
            let formatter = ArrayFormatter::try_new(column, &TEXT)?;
            Box::new(move |row, out| formatter.value(row).write(out).map_err(|_| fmt::Error))
        }
    })
}

fn binary(column: &ArrayRef, kind: PostgresType) -> Result<Encoder<'_>> {
    Ok(match kind {
        Text | Varchar => text(column, kind)?,
        Bool => Box::new(|row, out| put(&[column.as_boolean().value(row).into()], out)),
        Bytea => Box::new(|row, out| put(column.as_binary::<i32>().value(row), out)),
        Int2 => each::<Int16Type>(column, |value, out| put(&value.to_be_bytes(), out)),
        Int4 => each::<Int32Type>(column, |value, out| put(&value.to_be_bytes(), out)),
        Int8 => each::<Int64Type>(column, |value, out| put(&value.to_be_bytes(), out)),
        Float4 => each::<Float32Type>(column, |value, out| put(&value.to_be_bytes(), out)),
        Float8 => each::<Float64Type>(column, |value, out| put(&value.to_be_bytes(), out)),
        Date => each::<Date32Type>(column, |days, out| {
            put(&days.checked_sub(EPOCH_DAYS).ok_or(fmt::Error)?.to_be_bytes(), out)
        }),
        Time => {
            each::<Time64MicrosecondType>(column, |micros, out| put(&micros.to_be_bytes(), out))
        }
        Timestamp | Timestamptz => each::<TimestampMicrosecondType>(column, |micros, out| {
            put(&(micros - EPOCH_MICROS).to_be_bytes(), out)
        }),
        Interval => each::<IntervalMonthDayNanoType>(column, |value, out| {
            out.put_i64(value.nanoseconds / 1_000);
            out.put_i32(value.days);
            put(&value.months.to_be_bytes(), out)
        }),
        Numeric => {
            let formatter = ArrayFormatter::try_new(column, &TEXT)?;
            Box::new(move |row, out| {
                numeric::encode(
                    &formatter.value(row).try_to_string().map_err(|_| fmt::Error)?,
                    out,
                );
                Ok(())
            })
        }
    })
}

fn each<T: ArrowPrimitiveType>(
    column: &ArrayRef,
    encode: fn(T::Native, &mut BytesMut) -> fmt::Result,
) -> Encoder<'_> {
    let values = column.as_primitive::<T>();
    Box::new(move |row, out| encode(values.value(row), out))
}

fn put(bytes: &[u8], out: &mut BytesMut) -> fmt::Result {
    out.put_slice(bytes);
    Ok(())
}

fn float(value: impl fmt::Debug, out: &mut BytesMut) -> fmt::Result {
    let text = format!("{value:?}").replace("inf", "Infinity");
    out.write_str(text.strip_suffix(".0").unwrap_or(&text))
}

fn interval(
    IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano,
    out: &mut BytesMut,
) -> fmt::Result {
    for (count, unit) in [(months, "mon"), (days, "day")] {
        if count != 0 {
            write!(out, "{count} {unit}{} ", if count == 1 { "" } else { "s" })?;
        }
    }
    let micros = (nanoseconds / 1_000).unsigned_abs();
    let seconds = micros / 1_000_000;
    write!(
        out,
        "{}{:02}:{:02}:{:02}",
        if nanoseconds < 0 { "-" } else { "" },
        seconds / 3_600,
        seconds / 60 % 60,
        seconds % 60
    )?;
    out.write_str(format!(".{:06}", micros % 1_000_000).trim_end_matches('0').trim_end_matches('.'))
}
