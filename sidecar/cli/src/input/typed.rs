//! Arrow and TsFile. An input is always cut in the same places, so a write that resumes needs to ask for none.

use std::io::{BufReader, Read, Seek};

use arrow::{
    array::RecordBatch,
    error::ArrowError,
    ipc::reader::{FileReader, StreamReader},
};
use itertools::Itertools;
use runnel_model::{Invalid, invalid, ipc};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) const PIECE_BYTES: usize = 1 << 20;
/// Few, since a dictionary hides how large they are.
pub(super) const PIECE_ROWS: usize = 4_096;

/// None is empty. Each comes with the input's digest up to its end.
pub(super) type Batches<'a> = Box<dyn Iterator<Item = Result<(RecordBatch, u64), Invalid>> + 'a>;

pub(super) fn arrow_file<'a>(file: impl Read + Seek + 'a) -> Result<Batches<'a>, Invalid> {
    let reader = FileReader::try_new_buffered(file, None).map_err(not_arrow)?;
    Ok(in_pieces(reader.map(|batch| batch.map_err(not_arrow))))
}

pub(super) fn arrow_stream<'a>(stream: impl Read + 'a) -> Result<Batches<'a>, Invalid> {
    let reader = StreamReader::try_new(BufReader::new(stream), None).map_err(not_arrow)?;
    Ok(in_pieces(reader.map(|batch| batch.map_err(not_arrow))))
}

pub(super) fn tsfile<'a>(file: impl Read + Seek + 'a) -> Result<Batches<'a>, Invalid> {
    Ok(in_pieces(runnel_tsfile::Reader::new(file)?))
}

/// A writer may have put all its rows in one batch.
fn in_pieces<'a>(batches: impl Iterator<Item = Result<RecordBatch, Invalid>> + 'a) -> Batches<'a> {
    let slices = |batch: RecordBatch| {
        let rows = batch.num_rows();
        let row_bytes = (ipc::data_bytes(&batch) / rows.max(1)).max(1);
        let step = (PIECE_BYTES / row_bytes).clamp(1, PIECE_ROWS);
        (0..rows).step_by(step).map(move |start| batch.slice(start, step.min(rows - start)))
    };
    let mut digest = 0;
    Box::new(batches.map_ok(slices).flatten_ok().map(move |piece| {
        let piece = piece?;
        digest = xxh3_64_with_seed(&ipc::encode(&piece)?, digest);
        Ok((piece, digest))
    }))
}

fn not_arrow(cause: ArrowError) -> Invalid {
    invalid!("cannot read the input as Arrow: {cause}")
}
