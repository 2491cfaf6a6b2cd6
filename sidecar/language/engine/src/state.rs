//! The state of operators: stored key-value records, a buffer of uncommitted writes over them, and
//! event-time timers.

use std::{
    collections::BTreeMap,
    ops::{Bound, Range},
};

use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};
use runnel_model::Invalid;

use crate::budget::RUN_BYTES;

/// A key and its value.
pub type Record = (Bytes, Bytes);
/// A write to a key: its new value, or `None` to delete it.
pub type Change = (Bytes, Option<Bytes>);

/// The first byte of a timer's key. The time follows, so timers are stored in the order in which
/// they fire.
const TIMER_PREFIX: u8 = b'd';
/// Holds the key of the last timer that fired. Scans start there, to skip the tombstones of earlier
/// timers.
const CURSOR: &[u8] = b"c";
const TIMERS_PER_RUN: usize = 16_384;

/// Read access to one partition's committed records. An error here is a storage failure, so it
/// fails the whole run and is not counted against a row.
pub trait Records {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Invalid>;
    fn scan(&self, keys: Range<Bytes>) -> Box<dyn Iterator<Item = Result<Record, Invalid>> + '_>;
}

/// The stored records as a run sees them, with its own uncommitted writes on top.
pub(crate) struct StateBuffer<'a> {
    stored: &'a dyn Records,
    /// Ordered by key, so that the changes of a run do not depend on the order of its writes.
    changes: BTreeMap<Bytes, Option<Bytes>>,
    /// The total size of the keys and values that have been put.
    pub(crate) bytes: usize,
}

impl<'a> StateBuffer<'a> {
    pub(crate) fn new(stored: &'a dyn Records) -> Self {
        Self { stored, changes: BTreeMap::new(), bytes: 0 }
    }

    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Invalid> {
        self.changes.get(key).map_or_else(|| self.stored.get(key), |value| Ok(value.clone()))
    }

    pub(crate) fn change_count(&self) -> usize {
        self.changes.len()
    }

    pub(crate) fn put(&mut self, key: Bytes, value: Bytes) {
        self.bytes += key.len() + value.len();
        self.changes.insert(key, Some(value));
    }

    pub(crate) fn remove(&mut self, key: Bytes) {
        self.changes.insert(key, None);
    }

    pub(crate) fn scan(&self, keys: Range<Bytes>) -> impl Iterator<Item = Result<Record, Invalid>> {
        let changes = self
            .changes
            .range::<Bytes, _>((Bound::Included(&keys.start), Bound::Excluded(&keys.end)));
        let merged = self.stored.scan(keys).merge_join_by(changes, |stored, (changed, _)| {
            stored.as_ref().map_or(std::cmp::Ordering::Less, |(key, _)| key.cmp(changed))
        });
        merged.filter_map(|found| match found {
            EitherOrBoth::Left(stored) => Some(stored),
            EitherOrBoth::Right((key, value)) | EitherOrBoth::Both(_, (key, value)) => {
                Some(Ok((key.clone(), value.clone()?)))
            }
        })
    }

    /// Fires and removes the timers that are set before `nanos`, oldest first, until the run's
    /// budget is spent. Returns whether all of them fired.
    ///
    /// `fire` gets each timer's value, and returns how many bytes of output it produced. No timer
    /// may be set before `nanos` afterwards, since scans would skip it.
    pub(crate) fn fire_timers(
        &mut self,
        nanos: i64,
        mut fire: impl FnMut(&mut Self, Bytes) -> Result<usize, Invalid>,
    ) -> Result<bool, Invalid> {
        let keys =
            self.get(CURSOR)?.unwrap_or_else(|| timer_key(i64::MIN, &[]))..timer_key(nanos, &[]);
        if keys.is_empty() {
            return Ok(true);
        }
        let mut due = Vec::new();
        let mut bytes = 0;
        for record in self.scan(keys) {
            let (key, value) = record?;
            bytes += key.len() + value.len();
            due.push((key, value));
            if bytes >= RUN_BYTES || due.len() >= TIMERS_PER_RUN {
                break;
            }
        }
        let is_all = bytes < RUN_BYTES && due.len() < TIMERS_PER_RUN;
        let mut output_bytes = 0;
        for (key, value) in due {
            if output_bytes >= RUN_BYTES {
                return Ok(false);
            }
            output_bytes += fire(self, value)?;
            self.changes.insert(Bytes::from_static(CURSOR), Some(key.clone()));
            self.remove(key);
        }
        Ok(is_all)
    }

    pub(crate) fn into_changes(self) -> Vec<Change> {
        self.changes.into_iter().collect()
    }
}

/// The key of a timer that is set for `nanos`. `rest` tells apart timers of the same time.
pub(crate) fn timer_key(nanos: i64, rest: &[u8]) -> Bytes {
    [&[TIMER_PREFIX][..], &sortable_time(nanos), rest].concat().into()
}

/// Encodes a time so that byte order is time order, negative times included.
pub(crate) fn sortable_time(nanos: i64) -> [u8; 8] {
    (nanos ^ i64::MIN).to_be_bytes()
}
