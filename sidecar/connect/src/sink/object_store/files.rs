//! Sorts rows into files, and encodes them.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use arrow::{
    array::{AsArray, RecordBatch, UInt32Array},
    compute::{concat_batches, take_record_batch},
    datatypes::{Field, TimestampNanosecondType},
};
use itertools::Itertools;
use jiff::{SignedDuration, civil::Date};
use parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};
use runnel_crds::FileFormat;
use runnel_model::{Category, Column, ColumnType, StreamName, time::Precision};
use runnel_tsfile::Table;

use super::microseconds;
use crate::sink::{part::Part, target::WriteError};

const DAY_NANOS: i64 = 86_400_000_000_000;
/// A TsFile holds one row for each device and time. Rows that need more files than this are written in parts.
const MAX_TSFILES: usize = 1_024;
/// A TsFile spends about a hundred bytes on each field of each device, which can be far more than its rows take.
const MAX_OVERHEAD_BYTES: usize = 32 << 20;

/// Rows with the same columns, and event times on the same day in UTC.
pub(super) struct Day {
    pub(super) date: Date,
    batches: Vec<RecordBatch>,
}

pub(super) fn extension(format: FileFormat) -> &'static str {
    match format {
        FileFormat::Parquet => "parquet",
        FileFormat::TsFile => "tsfile",
    }
}

pub(super) fn by_day(parts: &[Part]) -> Result<Vec<Day>> {
    let mut days = Vec::new();
    for alike in parts
        .chunk_by(|one, next| one.rows.schema_ref().fields() == next.rows.schema_ref().fields())
    {
        let mut batches = BTreeMap::<i64, Vec<_>>::new();
        for Part { rows, .. } in alike {
            let times = rows.column(0).as_primitive::<TimestampNanosecondType>().values();
            let numbers = times.iter().map(|nanos| nanos.div_euclid(DAY_NANOS));
            if let Ok(day) = numbers.clone().all_equal_value() {
                batches.entry(day).or_default().push(rows.clone());
                continue;
            }
            for (day, indexes) in numbers.zip(0_u32..).into_group_map() {
                batches
                    .entry(day)
                    .or_default()
                    .push(take_record_batch(rows, &UInt32Array::from(indexes))?);
            }
        }
        for (day, batches) in batches {
            let date =
                Date::constant(1970, 1, 1).checked_add(SignedDuration::from_hours(day * 24))?;
            days.push(Day { date, batches });
        }
    }
    Ok(days)
}

impl Day {
    pub(super) fn encode(
        &self,
        format: FileFormat,
        stream: &str,
        precision: Precision,
    ) -> Result<Vec<Vec<u8>>, WriteError> {
        match format {
            FileFormat::Parquet => Ok(vec![self.parquet(precision)?]),
            FileFormat::TsFile => self.tsfiles(stream, precision),
        }
    }

    /// Spark refuses times in nanoseconds, so only a cluster of that precision writes them.
    fn parquet(&self, precision: Precision) -> Result<Vec<u8>> {
        let batches = match precision {
            Precision::Nanoseconds => &self.batches,
            _ => &microseconds::split(&self.batches)?,
        };
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), batches[0].schema(), Some(properties))?;
        for rows in batches {
            writer.write(rows)?;
        }
        Ok(writer.into_inner()?)
    }

    fn tsfiles(&self, stream: &str, precision: Precision) -> Result<Vec<Vec<u8>>, WriteError> {
        let rows = concat_batches(self.batches[0].schema_ref(), &self.batches)?;
        let columns: Vec<_> =
            rows.schema_ref().fields().iter().map(|field| column_of(field)).try_collect()?;
        let table =
            Table::new(stream.parse::<StreamName>()?.table(), &columns.into(), &rows, precision)
                .map_err(|cause| WriteError::Unfit(cause.into()))?;
        let mut layers = Vec::<Vec<usize>>::new();
        let mut overhead_bytes = 0;
        for (row, placement) in table.placements().enumerate() {
            overhead_bytes += placement.overhead_bytes;
            if placement.layer == MAX_TSFILES || overhead_bytes > MAX_OVERHEAD_BYTES {
                return Err(WriteError::Unfit(anyhow!("the rows need too many TsFiles")));
            }
            layers.resize_with(layers.len().max(placement.layer + 1), Vec::new);
            layers[placement.layer].push(row);
        }
        Ok(layers.into_iter().map(|rows| table.write(rows)).collect())
    }
}

fn column_of(field: &Field) -> Result<Column> {
    let kind = ColumnType::from_arrow(field.data_type())
        .ok_or_else(|| anyhow!("{field} has an unknown type"))?;
    Ok(Column::new(field.name().parse()?, kind, Category::stated_by(field)?.unwrap_or_default())?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sink::part::tests::part;

    #[test]
    fn a_message_is_split_at_midnight() {
        let midnight = DAY_NANOS.cast_unsigned();
        let days = by_day(&[part(0..2, 0), part(midnight - 1..midnight + 3, 0)]).unwrap();
        let rows = |day: &Day| day.batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        let found = days.iter().map(|day| format!("{} {}", day.date, rows(day))).join(", ");
        assert_eq!(found, "1970-01-01 3, 1970-01-02 3");
    }
}
