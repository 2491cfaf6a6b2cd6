use std::io::{self, Read};

use bytes::Bytes;
use kafka_protocol::records::Compression;

/// Java's Snappy has this, two version numbers, and then blocks after their lengths. Others send one bare block.
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";

/// None if the result would be over `limit_bytes`.
pub(crate) fn unpack(
    packed: &Bytes,
    compression: Compression,
    limit_bytes: usize,
) -> io::Result<Option<Bytes>> {
    let reader: Box<dyn Read> = match compression {
        Compression::None => return Ok(Some(packed.clone())),
        Compression::Snappy => return snappy(packed, limit_bytes),
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(&packed[..])),
        Compression::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(&packed[..])),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(&packed[..])?),
    };
    let mut unpacked = Vec::new();
    reader.take(limit_bytes as u64 + 1).read_to_end(&mut unpacked)?;
    Ok((unpacked.len() <= limit_bytes).then(|| unpacked.into()))
}

fn snappy(packed: &[u8], limit_bytes: usize) -> io::Result<Option<Bytes>> {
    let framed = packed.strip_prefix(SNAPPY_MAGIC).and_then(|rest| rest.get(8..));
    let (mut rest, mut unpacked) = (framed.unwrap_or(packed), Vec::new());
    while !rest.is_empty() {
        let length = match framed {
            Some(_) => bytes::Buf::try_get_u32(&mut rest)? as usize,
            None => rest.len(),
        };
        let (block, start) =
            (rest.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?, unpacked.len());
        let end = start + snap::raw::decompress_len(block)?;
        if end > limit_bytes {
            return Ok(None);
        }
        unpacked.resize(end, 0);
        snap::raw::Decoder::new().decompress(block, &mut unpacked[start..])?;
    }
    Ok(Some(unpacked.into()))
}
