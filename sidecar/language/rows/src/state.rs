//! The state of operators: stored key-value records, a buffer of uncommitted writes over them, timers,
//! and sweeps for records that are no longer needed.

use std::{
    collections::BTreeMap,
    ops::{Bound, Range},
};

use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};
use runnel_model::Invalid;

use crate::{
    row_format::{read_sortable, sortable},
    table_value::written_nanos,
};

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
/// One call fires timers, or sweeps records, of about this size at most.
const PAGE_BYTES: usize = 4 << 20;

/// The first byte of the key that holds a sweep's progress. The swept prefix follows.
const SWEEP_PREFIX: u8 = b'z';
/// A sweep reads all the records under its prefix, so it starts only this often in their lifetime.
const SWEEPS_PER_LIFETIME: i64 = 4;
const MIN_SWEEP_INTERVAL_NANOS: i64 = 10_000_000_000;
/// A run sweeps this many records, and two more for each that it has changed. So a sweep outruns
/// any rate of writes.
const SWEPT_PER_RUN: usize = 4_096;

/// Read access to one partition's committed records. An error here is a storage failure, so it
/// fails the whole run and is not counted against a row.
pub trait Records {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Invalid>;
    fn scan(&self, keys: Range<Bytes>) -> Box<dyn Iterator<Item = Result<Record, Invalid>> + '_>;
}

/// A table's committed rows, without those that retention has expired.
pub trait Table: Records {
    /// Whether the table has a retention, or has ever had one.
    fn can_expire(&self) -> bool;

    /// Whether a row that is not in the table may have been there, and expired. It can be true for
    /// a key that was never written, if a greater key has expired.
    fn may_have_expired(&self, key: &[u8]) -> Result<bool, Invalid>;
}

/// The stored records as a run sees them, with its own uncommitted writes on top.
pub struct StateBuffer<'a> {
    stored: &'a dyn Records,
    /// Ordered by key, so that the changes of a run do not depend on the order of its writes.
    changes: BTreeMap<Bytes, Option<Bytes>>,
    /// The total size of the keys and values that have been put.
    pub bytes: usize,
}

impl<'a> StateBuffer<'a> {
    pub fn new(stored: &'a dyn Records) -> Self {
        Self { stored, changes: BTreeMap::new(), bytes: 0 }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Invalid> {
        self.changes.get(key).map_or_else(|| self.stored.get(key), |value| Ok(value.clone()))
    }

    pub fn change_count(&self) -> usize {
        self.changes.len()
    }

    pub fn put(&mut self, key: Bytes, value: Bytes) {
        self.bytes += key.len() + value.len();
        self.changes.insert(key, Some(value));
    }

    pub fn remove(&mut self, key: Bytes) {
        self.changes.insert(key, None);
    }

    pub fn scan(&self, keys: Range<Bytes>) -> impl Iterator<Item = Result<Record, Invalid>> {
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
    /// `fire` gets each timer, and returns how many bytes of output it produced. No timer
    /// may be set before `nanos` afterwards, since scans would skip it.
    pub fn fire_timers(
        &mut self,
        nanos: i64,
        mut fire: impl FnMut(&mut Self, Timer) -> Result<usize, Invalid>,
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
            if bytes >= PAGE_BYTES || due.len() >= TIMERS_PER_RUN {
                break;
            }
        }
        let is_all = bytes < PAGE_BYTES && due.len() < TIMERS_PER_RUN;
        let mut output_bytes = 0;
        for (key, value) in due {
            if output_bytes >= PAGE_BYTES {
                return Ok(false);
            }
            output_bytes += fire(
                self,
                Timer { nanos: read_sortable(&key[1..])?, rest: key.slice(9..), value },
            )?;
            self.changes.insert(Bytes::from_static(CURSOR), Some(key.clone()));
            self.remove(key);
        }
        Ok(is_all)
    }

    /// The key and the time of the last timer that fired.
    pub fn last_fired(&self) -> Result<Option<(Bytes, i64)>, Invalid> {
        let with_time = |key: Bytes| read_sortable(&key[1..]).map(|nanos| (key, nanos));
        self.get(CURSOR)?.map(with_time).transpose()
    }

    /// Returns the next records under `prefix`, if a sweep of them is due or under way. The caller
    /// removes those that it no longer needs, which happens about `lifetime_nanos` after they were
    /// written.
    ///
    /// This costs less than a timer for each record, and the space need not come back at once.
    pub fn sweep(
        &mut self,
        prefix: u8,
        lifetime_nanos: i64,
        now_nanos: i64,
    ) -> Result<Vec<Record>, Invalid> {
        // The progress is the time at which the last sweep ended, and then the key to go on from.
        let progress_key = Bytes::from(vec![SWEEP_PREFIX, prefix]);
        let Some(progress) = self.get(&progress_key)? else {
            self.put(progress_key, sortable(now_nanos).to_vec().into());
            return Ok(Vec::new());
        };
        let interval = (lifetime_nanos / SWEEPS_PER_LIFETIME).max(MIN_SWEEP_INTERVAL_NANOS);
        if now_nanos < read_sortable(&progress)?.saturating_add(interval) {
            return Ok(Vec::new());
        }
        let start = progress.slice(8..).max(vec![prefix].into());
        let max_records = SWEPT_PER_RUN + 2 * self.change_count();
        let mut next_progress = sortable(now_nanos).to_vec();
        let mut records = Vec::new();
        let mut bytes = 0;
        for record in self.scan(start..vec![prefix + 1].into()) {
            let (key, value) = record?;
            if bytes >= PAGE_BYTES || records.len() >= max_records {
                next_progress = [&progress[..8], &key].concat();
                break;
            }
            bytes += key.len() + value.len();
            records.push((key, value));
        }
        self.put(progress_key, next_progress.into());
        Ok(records)
    }

    /// Sweeps `prefix`, and removes the records that were written over `lifetime_nanos` before
    /// `reached_nanos`. Their values must begin with [`written_nanos`].
    pub fn remove_old(
        &mut self,
        prefix: u8,
        lifetime_nanos: i64,
        now_nanos: i64,
        reached_nanos: i64,
    ) -> Result<(), Invalid> {
        for (key, value) in self.sweep(prefix, lifetime_nanos, now_nanos)? {
            if written_nanos(&value) < reached_nanos.saturating_sub(lifetime_nanos) {
                self.remove(key);
            }
        }
        Ok(())
    }

    pub fn into_changes(self) -> Vec<Change> {
        self.changes.into_iter().collect()
    }
}

/// A timer that has fired.
pub struct Timer {
    pub nanos: i64,
    /// What followed the time in its key.
    pub rest: Bytes,
    pub value: Bytes,
}

/// Makes a key of a one-byte `prefix`, which says what kind of record it is, and `parts`.
pub fn key(prefix: u8, parts: &[&[u8]]) -> Bytes {
    let mut key = Vec::with_capacity(1 + parts.iter().map(|part| part.len()).sum::<usize>());
    key.push(prefix);
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key.into()
}

/// The range of the keys that begin with `prefix`, whose first byte must not be `0xff`.
pub fn keys_under(prefix: &[u8]) -> Range<Bytes> {
    let last = prefix.iter().rposition(|byte| *byte < u8::MAX).unwrap_or_default();
    let end = [&prefix[..last], &[prefix[last] + 1]].concat();
    Bytes::copy_from_slice(prefix)..end.into()
}

/// The key of a timer that is set for `nanos`. `rest` tells apart timers of the same time.
pub fn timer_key(nanos: i64, rest: &[u8]) -> Bytes {
    key(TIMER_PREFIX, &[&sortable(nanos), rest])
}
