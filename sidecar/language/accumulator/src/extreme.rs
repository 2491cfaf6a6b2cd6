//! The state of `min`, `max`, `first` and `last`.
//!
//! Values are compared in the row format, so one implementation serves every type. For `first` and
//! `last`, the row's time comes before its value. Each row that may be taken back has an entry, and
//! those are stored best first, so the next best is one short scan away.

use runnel_model::{ColumnType, Invalid, strict_cast};
use runnel_rows::{RowId, row_format};
use serde::{Deserialize, Serialize};

use crate::{effect::Effect, entries::Entries};

/// An entry's key holds at most this much of its value, because the store limits a key's size.
const KEY_BYTES: usize = 256;

/// A 64-bit number in the row format, after the byte that says it is not null. Most values are such,
/// and handling them inline saves two calls for each row.
type Number = [u8; 9];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Extreme {
    /// Whether the best value is the greatest, and not the least.
    is_greatest: bool,
    /// The type that the values were encoded as.
    kind: ColumnType,
    /// The best value of the rows that can never be taken back. It is empty if there is none.
    #[serde(with = "serde_bytes")]
    settled: Vec<u8>,
    /// The best value of the other rows.
    #[serde(with = "serde_bytes")]
    live: Vec<u8>,
    /// Whether a row with the value `live` has gone. No remaining row is better than that.
    #[serde(skip)]
    is_live_outdated: bool,
}

impl Extreme {
    pub(crate) fn new(is_greatest: bool, kind: ColumnType, settled: Vec<u8>) -> Self {
        Self { is_greatest, kind, settled, live: Vec::new(), is_live_outdated: false }
    }

    #[inline]
    pub(crate) fn apply(&mut self, value: &[u8], effect: Effect, entries: &mut Entries<'_, '_>) {
        if matches!(effect, Effect::Add(None) | Effect::Settle(_))
            && self.reaches(value, &self.settled)
        {
            match (as_number(value), <&mut Number>::try_from(&mut self.settled[..])) {
                (Some(value), Ok(settled)) => *settled = *value,
                _ => value.clone_into(&mut self.settled),
            }
        }
        match effect {
            Effect::Add(None) => {}
            Effect::Add(Some(id)) => {
                entries.put(&self.entry_key(value, id), value);
                if self.reaches(value, &self.live) {
                    value.clone_into(&mut self.live);
                    self.is_live_outdated = false;
                }
            }
            Effect::Remove(id) | Effect::Settle(id) => {
                entries.remove(&self.entry_key(value, id));
                self.is_live_outdated |= value == self.live;
            }
        }
    }

    /// Finds the best remaining row, if the best one has gone.
    pub(crate) fn refresh(&mut self, entries: &Entries<'_, '_>) -> Result<(), Invalid> {
        if !self.is_live_outdated {
            return Ok(());
        }
        // Starting at the old best skips the tombstones of all that were better.
        let start = self.sort_key(&self.live);
        let mut best = Vec::new();
        for entry in entries.from(&start) {
            let (key, value) = entry?;
            if !best.is_empty() && !key.starts_with(&self.sort_key(&best)) {
                break;
            }
            if self.reaches(&value, &best) {
                best = value.to_vec();
            }
            // Only values that were cut short in their keys can be out of order.
            if best.len() <= KEY_BYTES {
                break;
            }
        }
        self.live = best;
        self.is_live_outdated = false;
        Ok(())
    }

    /// The best value, in the row format.
    pub(crate) fn best(&self) -> Option<&[u8]> {
        let is_live = !self.live.is_empty() && self.reaches(&self.live, &self.settled);
        Some(&if is_live { &self.live } else { &self.settled }[..]).filter(|best| !best.is_empty())
    }

    /// Encodes the value again, if its column has changed type. It follows `prefix_bytes` of time.
    /// Such a change is refused where rows can be taken back, so there are no entries.
    pub(crate) fn retype(&mut self, kind: ColumnType, prefix_bytes: usize) -> Result<(), Invalid> {
        if kind != self.kind && !self.settled.is_empty() {
            let old = row_format::decode([self.kind], &[self.settled.split_off(prefix_bytes)])?;
            let new = row_format::encode(&[strict_cast(&old[0], &kind.arrow())?], 1)?;
            self.settled.extend_from_slice(&new[0]);
        }
        self.kind = kind;
        Ok(())
    }

    /// Whether `value` is at least as good as `best`, which may be empty.
    #[inline]
    fn reaches(&self, value: &[u8], best: &[u8]) -> bool {
        let order = match as_number(value).zip(as_number(best)) {
            Some(([_, value @ ..], [_, best @ ..])) => {
                u64::from_be_bytes(*value).cmp(&u64::from_be_bytes(*best))
            }
            None if best.is_empty() => return true,
            None => value.cmp(best),
        };
        if self.is_greatest { order.is_ge() } else { order.is_le() }
    }

    /// No encoded value is a prefix of another, so inverting the bits reverses their order.
    fn sort_key(&self, value: &[u8]) -> Vec<u8> {
        let mask = if self.is_greatest { u8::MAX } else { 0 };
        value.iter().take(KEY_BYTES).map(|byte| byte ^ mask).collect()
    }

    fn entry_key(&self, value: &[u8], id: RowId) -> Vec<u8> {
        [&self.sort_key(value), id.as_bytes()].concat()
    }
}

fn as_number(value: &[u8]) -> Option<&Number> {
    value.try_into().ok()
}
