//! Compresses the records of a batch, and decompresses them up to a size limit.

use std::io::{self, Read};

use bytes::Bytes;
use kafka_protocol::records::Compression;

/// Starts the Snappy framing of Java clients. Two version numbers follow, and then blocks, each
/// after its length. Other clients send a single block with no framing.
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";

/// Fewer bytes than this fit in one packet anyway.
const MIN_COMPRESSED_BYTES: usize = 1 << 10;

/// Compresses records with gzip, the one codec that every client can read without a further library.
/// Returns `None` if that would save less than an eighth.
pub(crate) fn compress(records: &[u8]) -> Option<Vec<u8>> {
    let records = Some(records).filter(|records| records.len() >= MIN_COMPRESSED_BYTES)?;
    let mut compressed = Vec::new();
    flate2::bufread::GzEncoder::new(records, flate2::Compression::fast())
        .read_to_end(&mut compressed)
        .ok()?;
    (compressed.len() <= records.len() - records.len() / 8).then_some(compressed)
}

/// Returns `None` if the decompressed records would be over `limit_bytes`.
pub(crate) fn decompress(
    compressed: &Bytes,
    compression: Compression,
    limit_bytes: usize,
) -> io::Result<Option<Bytes>> {
    let reader: Box<dyn Read> = match compression {
        Compression::None => return Ok(Some(compressed.clone())),
        Compression::Snappy => return snappy(compressed, limit_bytes),
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(&compressed[..])),
        Compression::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(&compressed[..])),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(&compressed[..])?),
    };
    let mut decompressed = Vec::new();
    reader.take((limit_bytes as u64).saturating_add(1)).read_to_end(&mut decompressed)?;
    Ok((decompressed.len() <= limit_bytes).then(|| decompressed.into()))
}

fn snappy(compressed: &[u8], limit_bytes: usize) -> io::Result<Option<Bytes>> {
    let framed = compressed.strip_prefix(SNAPPY_MAGIC).and_then(|rest| rest.get(8..));
    let mut rest = framed.unwrap_or(compressed);
    let mut decompressed = Vec::new();
    while !rest.is_empty() {
        let length = match framed {
            Some(_) => bytes::Buf::try_get_u32(&mut rest)? as usize,
            None => rest.len(),
        };
        let block = rest.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?;
        let start = decompressed.len();
        let end = start + snap::raw::decompress_len(block)?;
        if end > limit_bytes {
            return Ok(None);
        }
        decompressed.resize(end, 0);
        snap::raw::Decoder::new().decompress(block, &mut decompressed[start..])?;
    }
    Ok(Some(decompressed.into()))
}
