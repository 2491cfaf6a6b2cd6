use bytes::Bytes;
use runnel_rows::{RowId, state};

/// Begins the keys of these operators' records. A stage has at most one such operator.
pub(super) const PREFIX: u8 = b'k';

/// The key of the record for whatever `parts` identify. It holds their hash, so they have no limit.
pub(super) fn record_key(parts: &[&[u8]]) -> Bytes {
    state::key(PREFIX, &[RowId::of(parts).as_bytes()])
}
