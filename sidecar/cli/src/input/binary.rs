//! Reads Arrow and TsFile. An input is always split into the same batches, so a resumed write needs
//! no recorded boundaries.

use std::io::{BufReader, Read, Seek};

use arrow::{
    array::RecordBatch,
    error::ArrowError,
    ipc::reader::{FileReader, StreamReader},
};
use itertools::Itertools;
use runnel_model::{Invalid, invalid, ipc};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) const BATCH_BYTES: usize = 1 << 20;
/// This is low because dictionary-encoded rows can be much larger than they seem.
pub(super) const BATCH_ROWS: usize = 4_096;

/// Batches that are never empty, each with a hash of the input up to its end.
pub(super) type Batches<'a> = Box<dyn Iterator<Item = Result<(RecordBatch, u64), Invalid>> + 'a>;

pub(super) fn arrow_file<'a>(file: impl Read + Seek + 'a) -> Result<Batches<'a>, Invalid> {
    let reader = FileReader::try_new_buffered(file, None).map_err(not_arrow)?;
    Ok(split_batches(reader.map(|batch| batch.map_err(not_arrow))))
}

pub(super) fn arrow_stream<'a>(stream: impl Read + 'a) -> Result<Batches<'a>, Invalid> {
    let reader = StreamReader::try_new(BufReader::new(stream), None).map_err(not_arrow)?;
    Ok(split_batches(reader.map(|batch| batch.map_err(not_arrow))))
}

pub(super) fn tsfile<'a>(file: impl Read + Seek + 'a) -> Result<Batches<'a>, Invalid> {
    Ok(split_batches(runnel_tsfile::Reader::new(file)?))
}

/// Splits large batches, since the input's writer may have put all its rows in one.
fn split_batches<'a>(
    batches: impl Iterator<Item = Result<RecordBatch, Invalid>> + 'a,
) -> Batches<'a> {
    let slices = |batch: RecordBatch| {
        let rows = batch.num_rows();
        let row_bytes = (ipc::data_bytes(&batch) / rows.max(1)).max(1);
        let step = (BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS);
        (0..rows).step_by(step).map(move |start| batch.slice(start, step.min(rows - start)))
    };
    let mut digest = 0;
    Box::new(batches.map_ok(slices).flatten_ok().map(move |batch| {
        let batch = batch?;
        digest = xxh3_64_with_seed(&ipc::encode(&batch)?, digest);
        Ok((batch, digest))
    }))
}

fn not_arrow(cause: ArrowError) -> Invalid {
    invalid!("cannot read the input as Arrow: {cause}")
}
