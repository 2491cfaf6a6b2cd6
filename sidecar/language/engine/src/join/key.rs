use arrow::{
    array::{ArrayRef, RecordBatch},
    buffer::NullBuffer,
};
use bytes::Bytes;
use runnel_model::Invalid;
use runnel_rows::{nulls_and_nans, row_format};

/// Encodes each row's join key. A key with a null or a NaN in it matches nothing, and is returned as `None`.
pub(super) fn join_keys(
    batch: &RecordBatch,
    positions: &[usize],
) -> Result<Vec<Option<Bytes>>, Invalid> {
    let columns: Vec<ArrayRef> =
        positions.iter().map(|index| batch.column(*index).clone()).collect();
    let nulls = columns
        .iter()
        .fold(None, |all, column| NullBuffer::union(all.as_ref(), nulls_and_nans(column).as_ref()));
    let keys =
        row_format::encode_keys(&columns, batch.num_rows())?.into_shared().into_iter().enumerate();
    Ok(keys
        .map(|(row, key)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(key))
        .collect())
}
