//! The records in which an interval join keeps its input rows.
//!
//! | Key | Value |
//! |---|---|
//! | `r`, side, whether the key is null, key, time, sequence | A [`Status`], then the row |
//! | `d`, time, sequence | The key above. This timer fires once no match can come in time. |
//! | `j`, id | The same key, for a row that its parent may take back |

use std::ops::Range;

use bytes::Bytes;
use runnel_model::{Invalid, invalid};
use runnel_rows::{
    RowId,
    row_format::{read_sortable, sortable},
    state::{self, Record, StateBuffer, timer_key},
};
use runnel_syntax::Side;

pub(super) const ROW_PREFIX: u8 = b'r';
pub(super) const ID_PREFIX: u8 = b'j';
/// The bytes of a record's key before the join key, and those after it.
const HEAD_BYTES: usize = 3;
const TAIL_BYTES: usize = 16;
/// Set beside the status of a row that has an id.
const CAN_CHANGE: u8 = 0x10;

/// Whether an outer join owes a row an output without a match. The numbers are stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    /// It will be output, padded with nulls, unless a match comes first.
    Waiting = 0,
    /// It has a match, or is on a side that needs none.
    Matched = 1,
    /// It has been output padded, which a late match must take back.
    Padded = 2,
}

/// An input row that the join keeps.
#[derive(Clone)]
pub(super) struct Buffered {
    pub(super) record_key: Bytes,
    pub(super) time: i64,
    pub(super) status: Status,
    pub(super) can_change: bool,
    pub(super) row: Bytes,
}

impl Buffered {
    pub(super) fn parse((record_key, value): Record) -> Result<Self, Invalid> {
        let flags = *value.first().ok_or_else(|| invalid!("a join's stored row is cut short"))?;
        let status = match flags & !CAN_CHANGE {
            0 => Status::Waiting,
            1 => Status::Matched,
            _ => Status::Padded,
        };
        let time = time_of(&record_key)?;
        Ok(Self {
            record_key,
            time,
            status,
            can_change: flags & CAN_CHANGE != 0,
            row: value.slice(1..),
        })
    }

    pub(super) fn get(record_key: Bytes, state: &StateBuffer<'_>) -> Result<Option<Self>, Invalid> {
        state.get(&record_key)?.map(|value| Self::parse((record_key, value))).transpose()
    }

    pub(super) fn put(&self, state: &mut StateBuffer<'_>) {
        let flags = self.status as u8 | if self.can_change { CAN_CHANGE } else { 0 };
        state.put(self.record_key.clone(), [&[flags][..], &self.row].concat().into());
    }

    pub(super) fn set_timer(&self, state: &mut StateBuffer<'_>) {
        state.put(timer_key(self.time, self.sequence()), self.record_key.clone());
    }

    pub(super) fn side(&self) -> Side {
        if self.record_key[1] == Side::Left as u8 { Side::Left } else { Side::Right }
    }

    /// The join key, which is empty if it is null.
    pub(super) fn key(&self) -> &[u8] {
        &self.record_key[HEAD_BYTES..self.record_key.len() - TAIL_BYTES]
    }

    /// The row's number among all that the join has had.
    pub(super) fn sequence(&self) -> &[u8] {
        &self.record_key[self.record_key.len() - size_of::<u64>()..]
    }

    /// The keys of the records that match it, if it has a join key.
    pub(super) fn matches(&self, within: i64) -> Option<Range<Bytes>> {
        let bound = |time, sequence| row_key(self.side().other(), self.key(), time, sequence);
        let earliest = self.time.saturating_sub(within);
        let latest = self.time.saturating_add(within);
        (!self.key().is_empty()).then(|| bound(earliest, 0)..bound(latest, u64::MAX))
    }
}

pub(super) fn row_key(side: Side, key: &[u8], time: i64, sequence: u64) -> Bytes {
    let head = [side as u8, u8::from(key.is_empty())];
    state::key(ROW_PREFIX, &[&head, key, &sortable(time), &sequence.to_be_bytes()])
}

pub(super) fn id_key(id: RowId) -> Bytes {
    state::key(ID_PREFIX, &[id.as_bytes()])
}

/// The time of the row that has this [`row_key`].
pub(super) fn time_of(record_key: &[u8]) -> Result<i64, Invalid> {
    read_sortable(&record_key[record_key.len().saturating_sub(TAIL_BYTES)..])
}
