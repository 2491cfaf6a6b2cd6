//! Encodes batches as Arrow IPC streams. The same bytes go on the wire and on disk, where they may
//! also be compressed with LZ4.

use std::{
    fmt::Display,
    panic::{AssertUnwindSafe, catch_unwind},
};

use arrow::{
    array::{ArrayRef, RecordBatch},
    buffer::Buffer,
    error::ArrowError,
    ipc::{
        Message, MetadataVersion,
        reader::StreamDecoder,
        root_as_message,
        writer::{IpcWriteOptions, StreamWriter},
    },
};
use bytes::Bytes;

use crate::{invalid, invalid::Invalid};

/// The smallest alignment that Arrow IPC allows. The default of 64 bloats small batches.
const ALIGNMENT_BYTES: usize = 8;
/// The marker before each message's length. Streams from before Arrow 0.15 do not have it.
const CONTINUATION: [u8; 4] = [0xff; 4];

/// Encodes `batch` as a complete stream, with its schema.
pub fn encode(batch: &RecordBatch) -> Result<Bytes, Invalid> {
    let options = IpcWriteOptions::try_new(ALIGNMENT_BYTES, false, MetadataVersion::V5)?;
    let capacity = data_bytes(batch) + 256 * (batch.num_columns() + 1);
    let mut writer =
        StreamWriter::try_new_with_options(Vec::with_capacity(capacity), &batch.schema(), options)?;
    writer.write(batch)?;
    Ok(writer.into_inner()?.into())
}

/// Decodes a client's stream, which must hold exactly one batch. Aligned buffers are not copied.
///
/// Arrow's own compression is refused before any buffer is read, because a few compressed bytes
/// could expand without bound.
pub fn decode(bytes: Bytes) -> Result<RecordBatch, Invalid> {
    let (_, mut unchecked) = split_header(&bytes)?.ok_or_else(|| malformed("it is empty"))?;
    let mut decoder = StreamDecoder::new();
    // The schema is the largest header, so it is parsed only once, by the decoder. If the header
    // alone gives the decoder a schema, the message has no body, and the loop below starts exactly
    // at the next message.
    let schema_bytes = bytes.len() - unchecked.len();
    guarded(|| decoder.decode(&mut Buffer::from(bytes.slice(..schema_bytes))))?;
    if decoder.schema().is_none() {
        return Err(malformed("it must begin with a schema"));
    }
    while let Some((header, rest)) = split_header(unchecked)? {
        let message = parse_header(header)?;
        refuse_compression(&message)?;
        unchecked = after_body(&message, rest)?;
    }
    only_batch(decoder, bytes.slice(schema_bytes..))
}

/// Like [`decode`], but without its checks, for rows that a node has already checked and stored.
///
/// The checks would also refuse good data: release 0.1.0 stored batches that name a codec, as long
/// as none of their buffers was really compressed.
pub fn decode_stored(bytes: Bytes) -> Result<RecordBatch, Invalid> {
    only_batch(StreamDecoder::new(), bytes)
}

fn only_batch(mut decoder: StreamDecoder, bytes: Bytes) -> Result<RecordBatch, Invalid> {
    let mut buffer = Buffer::from(bytes);
    guarded(|| {
        match (decoder.decode(&mut buffer)?, decoder.decode(&mut buffer)?, decoder.finish()?) {
            (Some(batch), None, ()) => Ok(batch),
            _ => Err(ArrowError::IpcError("the stream must hold exactly one batch".into())),
        }
    })
}

/// Fails if `header` is that of a record batch or a dictionary with compressed buffers.
///
/// If the header arrives separately from its body, as in Flight, also call [`check_body_length`].
pub fn check_uncompressed(header: &[u8]) -> Result<(), Invalid> {
    refuse_compression(&parse_header(header)?)
}

/// Fails if `body` is longer than `header` says, apart from padding. A decoder would read the extra
/// bytes as further messages, whose headers have not been checked.
pub fn check_body_length(header: &[u8], body: &[u8]) -> Result<(), Invalid> {
    match after_body(&parse_header(header)?, body)?.iter().all(|byte| *byte == 0) {
        true => Ok(()),
        false => Err(malformed("a message's body is longer than its header says")),
    }
}

fn refuse_compression(message: &Message<'_>) -> Result<(), Invalid> {
    let batch =
        message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
    match batch.and_then(|batch| batch.compression()) {
        Some(_) => Err(invalid!(
            "the rows are compressed Arrow IPC; turn off the writer's compression, and send them uncompressed"
        )),
        None => Ok(()),
    }
}

/// A message's header, and all that follows it.
type HeaderAndRest<'a> = (&'a [u8], &'a [u8]);

/// Splits off the next message's header. Returns `None` at the end of the stream.
fn split_header(stream: &[u8]) -> Result<Option<HeaderAndRest<'_>>, Invalid> {
    let stream = stream.strip_prefix(&CONTINUATION).unwrap_or(stream);
    let Some((length, rest)) = stream.split_first_chunk() else { return Ok(None) };
    match u32::from_le_bytes(*length) as usize {
        0 => Ok(None),
        length => rest
            .split_at_checked(length)
            .map(Some)
            .ok_or_else(|| malformed("a message's header is cut short")),
    }
}

fn parse_header(header: &[u8]) -> Result<Message<'_>, Invalid> {
    root_as_message(header).map_err(|_| malformed("a message's header cannot be read"))
}

/// Skips the body of `message` at the start of `bytes`, and returns what follows.
fn after_body<'a>(message: &Message<'_>, bytes: &'a [u8]) -> Result<&'a [u8], Invalid> {
    let rest = usize::try_from(message.bodyLength()).ok().and_then(|length| bytes.get(length..));
    rest.ok_or_else(|| malformed("a message's body is cut short"))
}

fn malformed(cause: impl Display) -> Invalid {
    invalid!("the rows are not valid Arrow IPC: {cause}")
}

/// Compresses `stream` into its length in four bytes and one LZ4 block. Returns `None` if that
/// would save less than an eighth.
pub fn compress(stream: &[u8]) -> Option<Bytes> {
    let block = lz4_flex::compress_prepend_size(stream);
    // Copy the block: its allocation is sized for the worst case, and the result stays in memory
    // until the store flushes it.
    (block.len() <= stream.len() - stream.len() / 8).then(|| Bytes::copy_from_slice(&block))
}

/// Undoes [`compress`]. It trusts the length prefix, so use it only on blocks that a node wrote.
pub fn decompress(block: &[u8]) -> Result<Bytes, Invalid> {
    let stream = lz4_flex::decompress_size_prepended(block);
    stream.map(Bytes::from).map_err(|cause| invalid!("the rows are not valid LZ4: {cause}"))
}

/// Runs an Arrow decoder on a user's bytes, and turns a panic into an error. Some malformed
/// messages make Arrow panic.
pub fn guarded<T>(decode: impl FnOnce() -> Result<T, ArrowError>) -> Result<T, Invalid> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(result) => result.map_err(malformed),
        Err(_) => Err(malformed("a buffer is out of bounds")),
    }
}

/// The size of the values in `batch`. For a slice, only the sliced part of each buffer counts.
pub fn data_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(column_bytes).sum()
}

/// Like [`data_bytes`], for one column.
pub fn column_bytes(column: &ArrayRef) -> usize {
    column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::{
        array::{Int32DictionaryArray, record_batch},
        ipc::CompressionType,
    };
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

    fn with_dictionary() -> RecordBatch {
        let sites: ArrayRef =
            Arc::new(["north", "north"].into_iter().collect::<Int32DictionaryArray>());
        RecordBatch::try_from_iter([("site", sites)]).unwrap()
    }

    fn written(batch: &RecordBatch, options: IpcWriteOptions) -> Bytes {
        let mut writer =
            StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
        writer.write(batch).unwrap();
        writer.into_inner().unwrap().into()
    }

    fn compressed(batch: &RecordBatch, codec: CompressionType) -> Bytes {
        written(batch, IpcWriteOptions::default().try_with_compression(Some(codec)).unwrap())
    }

    fn messages(mut stream: &[u8]) -> Vec<&[u8]> {
        let mut messages = Vec::new();
        while let Some((header, rest)) = split_header(stream).unwrap() {
            let rest = after_body(&parse_header(header).unwrap(), rest).unwrap();
            messages.push(&stream[..stream.len() - rest.len()]);
            stream = rest;
        }
        messages
    }

    #[test]
    fn dictionaries_the_old_framing_and_a_stream_with_no_end_mark_are_read() {
        let batch = with_dictionary();
        let old_framing = IpcWriteOptions::try_new(8, true, MetadataVersion::V4).unwrap();
        let whole = encode(&batch).unwrap();
        let unended = messages(&whole).concat().into();
        for stream in [whole, unended, written(&batch, old_framing)] {
            assert_eq!(decode(stream).unwrap(), batch);
        }
    }

    #[test]
    fn a_compressed_message_is_refused_wherever_it_stands() {
        let plain = encode(&with_dictionary()).unwrap();
        let [schema, dictionary, rows] = messages(&plain)[..] else { panic!("not three messages") };
        for codec in [CompressionType::LZ4_FRAME, CompressionType::ZSTD] {
            let packed = compressed(&with_dictionary(), codec);
            let [_, packed_dictionary, packed_rows] = messages(&packed)[..] else {
                panic!("not three messages")
            };
            for stream in [
                [schema, packed_dictionary, rows].concat(),
                [schema, dictionary, packed_rows].concat(),
                [schema, dictionary, rows, packed_rows].concat(),
            ] {
                let message = decode(stream.into()).unwrap_err().0;
                assert!(message.contains("send them uncompressed"), "{message}");
            }
        }
    }

    #[test]
    fn a_stored_batch_that_names_a_codec_is_still_read() {
        assert_eq!(decode_stored(compressed(&sample(), CompressionType::LZ4_FRAME)), Ok(sample()));
    }

    #[test]
    fn only_padding_may_follow_a_body() {
        let stream = encode(&sample()).unwrap();
        let (header, body) = split_header(messages(&stream)[1]).unwrap().unwrap();
        assert_eq!(check_body_length(header, body), Ok(()));
        assert_eq!(check_body_length(header, &[body, &[0; 7]].concat()), Ok(()));
        assert!(check_body_length(header, &[body, &CONTINUATION].concat()).is_err());
        assert!(check_body_length(header, &body[1..]).is_err());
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
                prop_assert!(batch.columns().iter().all(|column| column.to_data().validate_full().is_ok()));
            }
        }
    }
}
