//! What an operator remembers: stored records, under the changes that its run has made so far.

use std::{
    collections::BTreeMap,
    ops::{Bound, Range},
};

use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};
use runnel_model::Invalid;

use crate::run::RUN_BYTES;

/// A key and its value.
pub type Record = (Bytes, Bytes);
/// A key, with its new value or none.
pub type Change = (Bytes, Option<Bytes>);

/// Records that come due, in order of their time.
const DUE: u8 = b'd';
/// The last due record that was taken. Starting there spares a walk over all the removed ones.
const CURSOR: &[u8] = b"c";
const DUE_RECORDS_PER_RUN: usize = 16_384;

/// One partition's records, as earlier runs have left them. An error here is no row's fault.
pub trait Records {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Invalid>;
    fn scan(&self, keys: Range<Bytes>) -> Box<dyn Iterator<Item = Result<Record, Invalid>> + '_>;
}

pub(crate) struct Memory<'a> {
    stored: &'a dyn Records,
    changes: BTreeMap<Bytes, Option<Bytes>>,
    /// Of all that was put.
    pub(crate) bytes: usize,
}

impl<'a> Memory<'a> {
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

    /// Removes records that are due before `nanos`, and says whether that was all of them. `take` gets
    /// each value, and returns the bytes that it has made of it. None may later be put before `nanos`.
    pub(crate) fn take_due(
        &mut self,
        nanos: i64,
        mut take: impl FnMut(&mut Self, Bytes) -> Result<usize, Invalid>,
    ) -> Result<bool, Invalid> {
        let keys = self.get(CURSOR)?.unwrap_or_else(|| due_key(i64::MIN, &[]))..due_key(nanos, &[]);
        if keys.is_empty() {
            return Ok(true);
        }
        let (mut due, mut bytes) = (Vec::new(), 0);
        for record in self.scan(keys) {
            let (key, value) = record?;
            bytes += key.len() + value.len();
            due.push((key, value));
            if bytes >= RUN_BYTES || due.len() >= DUE_RECORDS_PER_RUN {
                break;
            }
        }
        let is_all = bytes < RUN_BYTES && due.len() < DUE_RECORDS_PER_RUN;
        let mut made_bytes = 0;
        for (key, value) in due {
            if made_bytes >= RUN_BYTES {
                return Ok(false);
            }
            made_bytes += take(self, value)?;
            self.changes.insert(Bytes::from_static(CURSOR), Some(key.clone()));
            self.remove(key);
        }
        Ok(is_all)
    }

    pub(crate) fn into_changes(self) -> Vec<Change> {
        self.changes.into_iter().collect()
    }
}

pub(crate) fn due_key(nanos: i64, rest: &[u8]) -> Bytes {
    [&[DUE][..], &in_order(nanos), rest].concat().into()
}

/// Bytes that compare as the times do.
pub(crate) fn in_order(nanos: i64) -> [u8; 8] {
    (nanos ^ i64::MIN).to_be_bytes()
}
