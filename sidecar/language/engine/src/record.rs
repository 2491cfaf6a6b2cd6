//! The encoding of operators' small records, which has their fields by position.

use bytes::Bytes;
use runnel_model::{Invalid, invalid};
use runnel_rows::state::StateBuffer;
use serde::{Serialize, de::DeserializeOwned};

pub(crate) fn encode(record: &impl Serialize) -> Result<Bytes, Invalid> {
    let bytes = postcard::to_extend(record, Vec::new());
    Ok(bytes.map_err(|cause| invalid!("cannot store an operator's state: {cause}"))?.into())
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Invalid> {
    postcard::from_bytes(bytes).map_err(|cause| invalid!("an operator's state is damaged: {cause}"))
}

/// Encodes a record after the time of its writing, by which [`StateBuffer::remove_old`] finds it.
pub(crate) fn encode_dated(record: &impl Serialize, now_nanos: i64) -> Result<Bytes, Invalid> {
    Ok([&now_nanos.to_be_bytes()[..], &encode(record)?].concat().into())
}

/// Reads a record that [`encode_dated`] made.
pub(crate) fn get_dated<T: DeserializeOwned>(
    state: &StateBuffer<'_>,
    key: &[u8],
) -> Result<Option<T>, Invalid> {
    let value = state.get(key)?;
    value.map(|value| decode(value.get(size_of::<i64>()..).unwrap_or_default())).transpose()
}

/// Adds `count` to the counter under `key`, and returns what it was before.
pub(crate) fn advance_counter(
    state: &mut StateBuffer<'_>,
    key: &'static [u8],
    count: u64,
) -> Result<u64, Invalid> {
    let stored = state.get(key)?.and_then(|bytes| bytes.first_chunk().copied());
    let before = stored.map_or(0, u64::from_be_bytes);
    if count > 0 {
        state.put(Bytes::from_static(key), (before + count).to_be_bytes().to_vec().into());
    }
    Ok(before)
}
