//! A message's receipt is the encoded commit of its rows. The coordinator needs no record of it, so
//! a receipt stays valid across a restart or a failover, until a seek ends its epoch.

use std::ops::Range;

use bytes::Bytes;
use itertools::Itertools;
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

/// The positions of the delivered rows with these indexes.
pub(crate) fn rows_at(commit: &Commit, indexes: &[u32]) -> Result<Vec<Range<u64>>> {
    let mut runs = commit.delivered.iter().filter(|run| !run.is_empty()).peekable();
    let mut rows_before = 0;
    let position = |index: u64| {
        while let Some(run) = runs.next_if(|run| index - rows_before >= run.end - run.start) {
            rows_before += run.end - run.start;
        }
        let past_the_end =
            || error!(Invalid, "there is no row {index} in a message of {rows_before} rows");
        let position = runs.peek().ok_or_else(past_the_end)?.start + (index - rows_before);
        Ok(position..position + 1)
    };
    indexes.iter().copied().map(u64::from).sorted().dedup().map(position).collect()
}
