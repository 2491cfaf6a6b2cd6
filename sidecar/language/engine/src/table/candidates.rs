//! The rows that could become a key's row again.
//!
//! Several rows of a parent can have the same key in its child. If the parent takes back the one that
//! the child shows, the next best must take its place.
//!
//! | Key | Value |
//! |---|---|
//! | `m`, the hash of the table's key, the rank, the sequence | The row, as a table's value |
//! | `t`, id | The key above, and the table's key |
//! | `s` | The number of candidates so far |

use bytes::Bytes;
use runnel_model::Invalid;
use runnel_rows::{
    RowId,
    row_format::sortable,
    state::{self, StateBuffer, keys_under},
    table_value::TableValue,
};

use crate::{
    context::OperatorContext,
    record::{advance_counter, encode_dated, get_dated},
};

const ROW_PREFIX: u8 = b'm';
const ID_PREFIX: u8 = b't';
const COUNT: &[u8] = b"s";

/// Adds a candidate for `key`. The best has the greatest `rank`, and among those came last.
pub(super) fn add(
    key: &[u8],
    rank: i64,
    value: TableValue<'_>,
    state: &mut StateBuffer<'_>,
) -> Result<(), Invalid> {
    let sequence = advance_counter(state, COUNT, 1)?;
    let record_key = [&prefix_of(key)[..], &sortable(!rank), &(!sequence).to_be_bytes()].concat();
    if let Some(id) = value.notes.source {
        state.put(id_key(id), encode_dated(&(&record_key, key), value.written_nanos)?);
    }
    state.put(record_key.into(), value.encode());
    Ok(())
}

/// Removes the candidate with this id, and returns the table's key that it was for.
pub(super) fn remove(id: RowId, state: &mut StateBuffer<'_>) -> Result<Option<Vec<u8>>, Invalid> {
    let Some((record_key, key)) = get_dated::<(Vec<u8>, _)>(state, &id_key(id))? else {
        return Ok(None);
    };
    state.remove(id_key(id));
    state.remove(record_key.into());
    Ok(Some(key))
}

/// The value of the best candidate for `key`.
pub(super) fn best(key: &[u8], state: &StateBuffer<'_>) -> Result<Option<Bytes>, Invalid> {
    let first = state.scan(keys_under(&prefix_of(key))).next().transpose()?;
    Ok(first.map(|(_, value)| value))
}

/// Removes some of the candidates that are older than `lifetime_nanos`.
pub(super) fn sweep(lifetime_nanos: i64, context: &mut OperatorContext<'_>) -> Result<(), Invalid> {
    let OperatorContext { state, now_nanos, reached_nanos, .. } = context;
    [ROW_PREFIX, ID_PREFIX]
        .into_iter()
        .try_for_each(|prefix| state.remove_old(prefix, lifetime_nanos, *now_nanos, *reached_nanos))
}

fn prefix_of(key: &[u8]) -> Bytes {
    state::key(ROW_PREFIX, &[RowId::of(&[key]).as_bytes()])
}

fn id_key(id: RowId) -> Bytes {
    state::key(ID_PREFIX, &[id.as_bytes()])
}
