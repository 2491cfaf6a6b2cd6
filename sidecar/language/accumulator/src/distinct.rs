//! `count_distinct`, which is exact. Each value has an entry, under its hash, that counts its rows.

use runnel_model::Invalid;
use runnel_rows::{
    RowId,
    row_format::{read_sortable, sortable},
};

use crate::{effect::Effect, entries::Entries};

/// Applies a row, and returns by how much that changes the number of distinct values.
pub(crate) fn apply(
    value: &[u8],
    effect: Effect,
    entries: &mut Entries<'_, '_>,
) -> Result<i64, Invalid> {
    /// The count of a value that has a row which cannot be taken back. Later rows then need no write.
    const PERMANENT: i64 = i64::MAX;

    let hash = RowId::of(&[value]);
    let key = hash.as_bytes();
    let before = entries.get(key)?.map_or(Ok(0), |count| read_sortable(&count))?;
    let after = match effect {
        _ if before == PERMANENT => return Ok(0),
        Effect::Add(None) => PERMANENT,
        _ => before + effect.weight(),
    };
    match after > 0 {
        true => entries.put(key, &sortable(after)),
        false => entries.remove(key),
    }
    Ok(i64::from(after > 0) - i64::from(before > 0))
}
