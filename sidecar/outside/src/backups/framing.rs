//! Takes a backup file apart, and puts it together again.
//!
//! The file is a line of text, and then parts. Each has its length before it, and a checksum after it. That covers
//! all earlier parts too, so it differs between backups that have the same part.

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::{Stream, stream};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

const MAX_TITLE_BYTES: u64 = 64;

pub(super) async fn read_title(file: &mut (impl AsyncBufRead + Unpin)) -> Result<String> {
    let mut title = String::new();
    file.take(MAX_TITLE_BYTES).read_line(&mut title).await?;
    Ok(title)
}

/// Each part, with its checksum.
pub(super) fn read_parts(
    file: impl AsyncBufRead + Unpin,
) -> impl Stream<Item = Result<(Vec<u8>, u64)>> {
    stream::try_unfold(file, async |mut file| {
        if file.fill_buf().await?.is_empty() {
            return Ok(None);
        }
        let length = file.read_u32().await?;
        let mut part = Vec::new();
        (&mut file).take(length.into()).read_to_end(&mut part).await?;
        ensure!(part.len() == length as usize, "the backup is cut short");
        Ok(Some(((part, file.read_u64().await?), file)))
    })
}

pub(super) fn frame(part: &[u8], checksum: u64) -> Bytes {
    [&(part.len() as u32).to_be_bytes(), part, &checksum.to_be_bytes()].concat().into()
}
