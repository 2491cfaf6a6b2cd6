//! A receipt is the commit that it stands for, encoded.

use bytes::Bytes;
use runnel_storage::codec;

use crate::{
    error::{Error, Result, error},
    region::Commit,
};

pub(super) fn write(commit: &Commit) -> Result<Bytes> {
    Ok(codec::encode(commit)?)
}

pub(super) fn read(receipt: &[u8]) -> Result<Commit> {
    codec::decode(receipt).map_err(|_| unreadable())
}

pub(super) fn unreadable() -> Error {
    error!(Invalid, "this is not the receipt of a message")
}

/// The part of a commit that covers its first `rows` delivered rows.
pub(super) fn first_rows(commit: &Commit, mut rows: u64) -> Commit {
    let mut part = Commit { delivered: Vec::new(), ..commit.clone() };
    for run in &commit.delivered {
        let end = run.end.min(run.start.saturating_add(rows));
        part.delivered.extend((end > run.start).then_some(run.start..end));
        rows -= end.saturating_sub(run.start);
        if end < run.end {
            part.passed.retain(|passed| passed.end <= end);
            break;
        }
    }
    part
}
