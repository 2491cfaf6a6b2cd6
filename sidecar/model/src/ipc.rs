//! Rows as bytes: an Arrow IPC stream, the same on the wire and on disk, where it may be compressed.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::{
    array::{ArrayRef, RecordBatch},
    buffer::Buffer,
    error::ArrowError,
    ipc::{
        MetadataVersion,
        reader::StreamDecoder,
        writer::{IpcWriteOptions, StreamWriter},
    },
};
use bytes::Bytes;

use crate::{Invalid, invalid};

/// The least that the format allows. The default of 64 bloats small batches.
const ALIGNMENT_BYTES: usize = 8;

pub fn encode(batch: &RecordBatch) -> Result<Bytes, Invalid> {
    let options = IpcWriteOptions::try_new(ALIGNMENT_BYTES, false, MetadataVersion::V5)?;
    let capacity = data_bytes(batch) + 256 * (batch.num_columns() + 1);
    let mut writer =
        StreamWriter::try_new_with_options(Vec::with_capacity(capacity), &batch.schema(), options)?;
    writer.write(batch)?;
    Ok(writer.into_inner()?.into())
}

/// Reads a stream of exactly one batch, sharing its buffers where they are aligned.
pub fn decode(bytes: Bytes) -> Result<RecordBatch, Invalid> {
    guarded(|| {
        let (mut decoder, mut buffer) = (StreamDecoder::new(), Buffer::from(bytes));
        match (decoder.decode(&mut buffer)?, decoder.decode(&mut buffer)?, decoder.finish()?) {
            (Some(batch), None, ()) => Ok(batch),
            _ => Err(ArrowError::IpcError("the stream must hold exactly one batch".into())),
        }
    })
}

/// One LZ4 block, after the stream's length in four bytes. None if that would save less than an eighth.
pub fn compress(stream: &[u8]) -> Option<Bytes> {
    let block = lz4_flex::compress_prepend_size(stream);
    // A copy, since the block has room for the worst case, and stays in memory until it is flushed.
    (block.len() <= stream.len() - stream.len() / 8).then(|| Bytes::copy_from_slice(&block))
}

/// For a node's own blocks only: the length is believed.
pub fn decompress(block: &[u8]) -> Result<Bytes, Invalid> {
    let stream = lz4_flex::decompress_size_prepended(block);
    stream.map(Bytes::from).map_err(|cause| invalid!("the rows are not valid LZ4: {cause}"))
}

/// Runs an Arrow decoder on a user's bytes. Some malformed messages make Arrow panic.
pub fn guarded<T>(decode: impl FnOnce() -> Result<T, ArrowError>) -> Result<T, Invalid> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(result) => result.map_err(|cause| invalid!("the rows are not valid Arrow IPC: {cause}")),
        Err(_) => Err(invalid!("the rows are not valid Arrow IPC: a buffer is out of bounds")),
    }
}

/// The size of the values in `batch`, leaving out what a slice shares with its parent.
pub fn data_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(column_bytes).sum()
}

pub fn column_bytes(column: &ArrayRef) -> usize {
    column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size())
}

#[cfg(test)]
mod tests {
    use arrow::array::record_batch;
    use proptest::prelude::*;

    use super::*;

    fn sample() -> RecordBatch {
        record_batch!(("site", Utf8, [Some("north"), None]), ("n", Int64, [1, 2])).unwrap()
    }

    #[test]
    fn batches_decode_as_they_were() {
        for batch in [sample(), sample().slice(1, 1), sample().slice(0, 0)] {
            assert_eq!(decode(encode(&batch).unwrap()), Ok(batch));
        }
    }

    #[test]
    fn only_what_shrinks_is_compressed() {
        let repeats = b"sensor-1".repeat(100);
        let block = compress(&repeats).unwrap();
        assert!(block.len() < 100);
        assert_eq!(decompress(&block).unwrap(), repeats);
        assert!(decompress(&block[..block.len() - 1]).is_err());
        assert_eq!(compress(&(0..=255).collect::<Vec<u8>>()), None);
    }

    proptest! {
        #[test]
        fn damaged_bytes_give_an_error_or_a_valid_batch(at: prop::sample::Index, byte: u8) {
            let mut bytes = encode(&sample()).unwrap().to_vec();
            *at.get_mut(&mut bytes) = byte;
            if let Ok(batch) = decode(bytes.into()) {
                prop_assert!(batch.columns().iter().all(|c| c.to_data().validate_full().is_ok()));
            }
        }
    }
}
