//! Reads Parquet. A file is always split into the same batches, so a resumed write needs no
//! recorded boundaries.

use std::{fmt::Display, fs::File};

use indicatif::ProgressBar;
use itertools::Itertools;
use parquet::{
    arrow::arrow_reader::ParquetRecordBatchReaderBuilder,
    basic::Type,
    column::reader::ColumnReader,
    errors::ParquetError,
    file::{
        metadata::RowGroupMetaData,
        reader::{FileReader, SerializedFileReader},
    },
};
use runnel_model::{Invalid, invalid, limits::TIME_YEARS};
use runnel_text::read::Rules;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::binary::{BATCH_BYTES, BATCH_ROWS, Batches};

pub(super) fn batches<'a>(
    file: File,
    rules: &Rules,
    progress: &'a ProgressBar,
) -> Result<Batches<'a>, Invalid> {
    let file_bytes = file.metadata().map_err(unreadable)?.len();
    check_int96(file.try_clone().map_err(unreadable)?, rules)?;
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).map_err(unreadable)?;
    let groups = reader.metadata().row_groups();
    let stated_rows = reader.metadata().file_metadata().num_rows();
    let group_rows = groups.iter().map(RowGroupMetaData::num_rows).fold(0, i64::saturating_add);
    if stated_rows != group_rows {
        return Err(unreadable(format_args!(
            "its footer counts {stated_rows} rows, but its row groups have {group_rows}; write the file again"
        )));
    }
    let row_bytes = groups.iter().map(row_bytes).fold(1, i64::max) as usize;
    let digest = groups.iter().fold(file_bytes, digest);
    let reader = reader.with_batch_size((BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS)).build();

    let mut rows = 0;
    Ok(Box::new(reader.map_err(unreadable)?.map(move |batch| {
        let batch = batch.map_err(unreadable)?;
        rows += batch.num_rows();
        progress.set_position((rows as f64 / group_rows.max(1) as f64 * file_bytes as f64) as u64);
        Ok((batch, digest))
    })))
}

/// Adds a row group to the digest of the file. Its statistics are hashed in place of its values.
fn digest(before: u64, group: &RowGroupMetaData) -> u64 {
    let statistics = group.columns().iter().filter_map(|column| column.statistics());
    let bounds =
        statistics.flat_map(|known| [known.min_bytes_opt(), known.max_bytes_opt()]).flatten();
    bounds.fold(before, |digest, bound| xxh3_64_with_seed(bound, digest))
}

/// Estimates the decoded size of one of the group's rows.
fn row_bytes(group: &RowGroupMetaData) -> i64 {
    let columns = group.columns().iter();
    let bytes = columns.map(|column| {
        column.uncompressed_size().max(column.unencoded_byte_array_data_bytes().unwrap_or(0))
    });
    bytes.fold(0, i64::saturating_add) / group.num_rows().max(1)
}

/// Refuses INT96 timestamps, which Spark writes, if they do not fit in 64 bits of nanoseconds. The
/// Parquet library would silently wrap them around.
fn check_int96(file: File, rules: &Rules) -> Result<(), Invalid> {
    let reader = SerializedFileReader::new(file).map_err(unreadable)?;
    for (index, column) in
        reader.metadata().file_metadata().schema_descr().columns().iter().enumerate()
    {
        let keys = column.path().parts().iter().map(String::as_str).collect_vec();
        if column.physical_type() == Type::INT96
            && !rules.drops(&keys)
            && has_time_out_of_range(&reader, index).map_err(unreadable)?
        {
            let name = keys.join(".");
            return Err(invalid!(
                "column {name:?} has a time outside the years {TIME_YEARS}; to leave the column out, give --drop {name:?}"
            ));
        }
    }
    Ok(())
}

fn has_time_out_of_range(reader: &impl FileReader, column: usize) -> Result<bool, ParquetError> {
    const MAX_SECONDS: u64 = (i64::MAX / 1_000_000_000) as u64;
    for group in 0..reader.num_row_groups() {
        let ColumnReader::Int96ColumnReader(mut values) =
            reader.get_row_group(group)?.get_column_reader(column)?
        else {
            continue;
        };
        loop {
            let mut times = Vec::new();
            let (records, ..) = values.read_records(
                BATCH_ROWS,
                Some(&mut Vec::new()),
                Some(&mut Vec::new()),
                &mut times,
            )?;
            if times.iter().any(|time| time.to_seconds().unsigned_abs() >= MAX_SECONDS) {
                return Ok(true);
            }
            if records == 0 {
                break;
            }
        }
    }
    Ok(false)
}

fn unreadable(cause: impl Display) -> Invalid {
    invalid!("cannot read the input as Parquet: {cause}")
}
