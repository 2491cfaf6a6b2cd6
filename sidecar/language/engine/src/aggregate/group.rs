//! Finds a group's record, wherever it is.

use bytes::Bytes;
use runnel_accumulator::{Accumulator, GroupState};
use runnel_model::{Invalid, invalid};
use runnel_rows::{
    row_format::{encode_time, read_sortable, sortable},
    state::{self, timer_key},
    table_value::TableValue,
};

use super::aggregation::{Aggregation, Storage};
use crate::context::OperatorContext;

pub(super) const CLOSED_PREFIX: u8 = b'w';
pub(super) const ENTRY_PREFIX: u8 = b'e';

/// One key in one window, while a batch works on it.
pub(super) struct Group {
    /// The window's end, or 0 without windows.
    pub(super) end: i64,
    pub(super) key: Bytes,
    pub(super) place: Place,
    /// The record as it was found. `None` for a new group.
    pub(super) stored: Option<Bytes>,
    pub(super) state: GroupState,
    /// Whether a row was added or taken back.
    pub(super) is_changed: bool,
}

/// Where a group's record is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Timer,
    Table,
    /// Among the stage's own records. With [`Storage::NewestWindow`], the table may have a copy.
    Private,
    /// A key's newest window, of which only the table's copy is left.
    Copy,
}

impl Aggregation {
    /// Returns the group, which may be new. `None` means that it may once have had rows, which can no
    /// longer be known. `last_fired` is the key of the last timer that fired.
    pub(super) fn find(
        &self,
        end: i64,
        key: &[u8],
        last_fired: Option<&Bytes>,
        context: &OperatorContext<'_>,
    ) -> Result<Option<Group>, Invalid> {
        let found = match (&self.windows, self.storage) {
            (None, Storage::NoTable) => Some((Place::Private, context.state.get(key)?)),
            (None, _) => Some((Place::Table, context.table.get(key)?)),
            (Some(_), _) if self.late.drops && end <= context.horizon => None,
            (Some(_), _) => match open_key(end, key) {
                timer if end > context.closed && Some(&timer) > last_fired => {
                    Some((Place::Timer, context.state.get(&timer)?))
                }
                _ => self.find_closed(end, key, context)?,
            },
        };
        found
            .map(|(place, stored)| self.load(end, Bytes::copy_from_slice(key), place, stored))
            .transpose()
    }

    fn find_closed(
        &self,
        end: i64,
        key: &[u8],
        OperatorContext { state, table, stored_table, expiry, .. }: &OperatorContext<'_>,
    ) -> Result<Option<(Place, Option<Bytes>)>, Invalid> {
        let has_expired = end <= expiry.expired;
        let place = match self.storage {
            _ if has_expired && self.state_grows => return Ok(None),
            Storage::EveryGroup => Place::Table,
            _ if !has_expired => {
                return Ok(Some((Place::Private, state.get(&closed_key(end, key))?)));
            }
            Storage::NewestWindow => Place::Copy,
            Storage::NoTable => return Ok(None),
        };
        let table_key = self.table_key(end, key);
        let is_untracked = end <= expiry.untracked;
        let Some(stored) = table.get(&table_key)? else {
            let may_have_been = stored_table.can_expire()
                && (is_untracked || stored_table.may_have_expired(&table_key)?);
            return Ok((!may_have_been).then_some((place, None)));
        };
        let value = TableValue::parse(&stored)?;
        let is_own = place == Place::Table || value.notes.rank == Some(end);
        if is_own && !value.state.is_empty() {
            return Ok(Some((place, Some(stored))));
        }
        // No window can have come after the key's newest.
        let is_newer = !is_own && value.notes.rank.map_or(!is_untracked, |newest| end > newest);
        Ok(is_newer.then_some((place, None)))
    }

    /// Decodes a group's record, or starts a new group.
    pub(super) fn load(
        &self,
        end: i64,
        key: Bytes,
        place: Place,
        stored: Option<Bytes>,
    ) -> Result<Group, Invalid> {
        let mut state = GroupState::default();
        if let Some(stored) = &stored {
            let value = TableValue::parse(stored)?;
            let key_columns = self.schema.columns().len() - self.measures.len();
            let results = value.columns.saturating_sub(key_columns);
            state = GroupState::decode(value.state, &self.measures, results)?;
        }
        // An aggregate that was added later has missed rows. A key without windows would have no
        // result for ever, so there it counts from now on.
        let has_missed_rows = stored.is_some() && self.windows.is_some();
        for measure in &self.measures[state.accumulators.len()..] {
            state.accumulators.push(if has_missed_rows {
                Accumulator::Missing
            } else {
                measure.start()
            });
        }
        Ok(Group { end, key, place, stored, state, is_changed: false })
    }

    pub(super) fn table_key(&self, end: i64, key: &[u8]) -> Bytes {
        match self.windows.as_ref().filter(|windows| windows.has_columns) {
            Some(windows) => {
                [&encode_time(windows.grid.start(end))[..], &encode_time(end), key].concat().into()
            }
            None => Bytes::copy_from_slice(key),
        }
    }

    /// The key of a group's record among the stage's own.
    pub(super) fn private_key(&self, group: &Group) -> Bytes {
        match group.place {
            Place::Timer => open_key(group.end, &group.key),
            _ if self.windows.is_some() => closed_key(group.end, &group.key),
            _ => group.key.clone(),
        }
    }
}

impl Group {
    pub(super) fn has_rows(&self) -> bool {
        self.state.accumulators[0].has_extreme()
    }

    /// What the keys of its accumulators' entries begin with.
    pub(super) fn entry_prefix(&self) -> Bytes {
        let length = (self.key.len() as u16).to_be_bytes();
        let incarnation = sortable(self.state.incarnation);
        state::key(ENTRY_PREFIX, &[&sortable(self.end), &incarnation, &length, &self.key])
    }
}

/// Whose an entry is.
pub(super) struct EntryOwner<'a> {
    pub(super) end: i64,
    pub(super) incarnation: i64,
    pub(super) key: &'a [u8],
    pub(super) measure: usize,
}

impl<'a> EntryOwner<'a> {
    pub(super) fn of(entry_key: &'a [u8]) -> Result<Self, Invalid> {
        let parse = || {
            let (end, rest) = entry_key.get(1..)?.split_first_chunk::<8>()?;
            let (incarnation, rest) = rest.split_first_chunk::<8>()?;
            let (length, rest) = rest.split_first_chunk()?;
            let (key, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
            Some(Self {
                end: read_sortable(end).ok()?,
                incarnation: read_sortable(incarnation).ok()?,
                key,
                measure: u16::from_be_bytes(*rest.first_chunk()?).into(),
            })
        };
        parse().ok_or_else(|| invalid!("the key of an aggregate's entry is cut short"))
    }
}

/// Timers fire strictly before the horizon, so a window's is set for its last nanosecond.
fn open_key(end: i64, key: &[u8]) -> Bytes {
    timer_key(end - 1, key)
}

/// A key's windows are stored newest first.
fn closed_key(end: i64, key: &[u8]) -> Bytes {
    state::key(CLOSED_PREFIX, &[key, &sortable(!end)])
}

/// The end of the window whose record has this [`closed_key`].
pub(super) fn closed_end(closed_key: &[u8]) -> Result<i64, Invalid> {
    Ok(!read_sortable(&closed_key[closed_key.len().saturating_sub(8)..])?)
}
