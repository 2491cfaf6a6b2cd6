//! Joins. Each side's rows are first given the columns of the result, with nulls for the other side's,
//! and are brought together by their key. What is left to do is to fill those nulls in.

mod check;
mod interval;
mod lookup;

use arrow::{
    array::{ArrayRef, RecordBatch},
    buffer::NullBuffer,
};
use bytes::Bytes;
pub(crate) use check::Joined;
pub(crate) use interval::IntervalJoin;
pub(crate) use lookup::Lookup;
use runnel_model::Invalid;

use crate::table;

/// Each row's key, or none if it holds a null and so matches nothing.
fn keys(batch: &RecordBatch, positions: &[usize]) -> Result<Vec<Option<Bytes>>, Invalid> {
    let columns: Vec<ArrayRef> = positions.iter().map(|it| batch.column(*it).clone()).collect();
    let nulls = columns.iter().fold(None, |all, it| NullBuffer::union(all.as_ref(), it.nulls()));
    let keys =
        table::encode_keys(&columns, batch.num_rows())?.into_shared().into_iter().enumerate();
    Ok(keys
        .map(|(row, key)| nulls.as_ref().is_none_or(|it| it.is_valid(row)).then_some(key))
        .collect())
}
