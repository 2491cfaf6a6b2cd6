//! A message's receipt is the encoded commit of its rows. The coordinator needs no record of it, so
//! a receipt stays valid across a restart or a failover, until a seek ends its epoch.

use bytes::Bytes;
use runnel_error::{Error, Result, error};
use runnel_region::Commit;
use runnel_storage::codec;

pub(crate) fn encode(commit: &Commit) -> Result<Bytes> {
    Ok(codec::encode(commit)?)
}

pub(crate) fn decode(receipt: &[u8]) -> Result<Commit> {
    codec::decode(receipt).map_err(|_| invalid())
}

/// The error for bytes that no poll has handed out.
pub(crate) fn invalid() -> Error {
    error!(Invalid, "this is not the receipt of a message")
}

/// The part of a commit that covers its first `rows` delivered rows, and the filtered-out rows
/// before the next delivered one.
pub(crate) fn first_rows(commit: &Commit, mut rows: u64) -> Commit {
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
