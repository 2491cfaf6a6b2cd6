//! Parquet. A file is always cut in the same places, so a write that resumes needs to ask for none.

use std::{
    fs::File,
    io::{self, Cursor, Read},
};

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;
use parquet::{
    arrow::arrow_reader::ParquetRecordBatchReaderBuilder, file::metadata::RowGroupMetaData,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Piece, Rows, Sender};

const PIECE_BYTES: i64 = 1 << 20;
/// Few, since in an older file a dictionary hides how large they are.
const PIECE_ROWS: i64 = 4_096;

/// `start` has been read from `file` already.
pub(super) fn read(
    start: &[u8],
    file: File,
    progress: &ProgressBar,
    sender: &Sender,
) -> Result<()> {
    let file = if file.metadata()?.is_file() {
        file
    } else {
        spool(progress.wrap_read(Cursor::new(start).chain(file)))?
    };
    let file_bytes = file.metadata()?.len();
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).map_err(unreadable)?;
    let groups = reader.metadata().row_groups();
    let row_bytes = groups.iter().map(row_bytes).fold(1, i64::max);
    let (all_rows, mut rows) = (reader.metadata().file_metadata().num_rows().max(1) as f64, 0);
    // The size and the statistics stand for the values.
    let digest = groups.iter().fold(file_bytes, |digest, group| {
        let columns = group
            .columns()
            .iter()
            .map(|it| it.statistics().map(|it| (it.min_bytes_opt(), it.max_bytes_opt())));
        columns
            .flatten()
            .flat_map(<[_; 2]>::from)
            .flatten()
            .fold(digest, |digest, bound| xxh3_64_with_seed(bound, digest))
    });

    for batch in reader
        .with_batch_size((PIECE_BYTES / row_bytes).clamp(1, PIECE_ROWS) as usize)
        .build()
        .map_err(unreadable)?
    {
        let batch = batch.map_err(unreadable)?;
        let row_count = batch.num_rows() as u64;
        rows += row_count;
        progress.set_position((rows as f64 / all_rows * file_bytes as f64) as u64);
        sender
            .blocking_send(Ok(Some(Piece { rows: Rows::Typed(batch), row_count, digest })))
            .ok()
            .context("the writer has stopped")?;
    }
    Ok(())
}

fn row_bytes(group: &RowGroupMetaData) -> i64 {
    let columns = group.columns().iter();
    let bytes = columns
        .map(|it| it.uncompressed_size().max(it.unencoded_byte_array_data_bytes().unwrap_or(0)));
    bytes.fold(0, i64::saturating_add) / group.num_rows().max(1)
}

/// What describes the rows comes after them.
fn spool(mut pipe: impl Read) -> Result<File> {
    let mut copy = || -> io::Result<File> {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut pipe, &mut file).map(|_| file)
    };
    copy().context("cannot copy the piped Parquet to a temporary file (see TMPDIR)")
}

fn unreadable(cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("cannot read the input as Parquet: {cause}")
}
