use std::ops::{Bound, RangeBounds};

use bytes::Bytes;
use fjall::Keyspace;
use serde::de::DeserializeOwned;

use crate::{Result, codec};

/// A Raft group. Each has its own records in every [`Space`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub u16);

impl GroupId {
    /// Not a group: the store keeps its own records here.
    pub(crate) const STORE: Self = Self(u16::MAX);

    pub(crate) fn prefix(self) -> [u8; 2] {
        self.0.to_be_bytes()
    }

    pub(crate) fn key(self, suffix: &[u8]) -> Vec<u8> {
        [&self.prefix(), suffix].concat()
    }
}

/// Short-lived log entries are kept apart from state, so that they cause no compaction of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Space {
    Log,
    State,
}

/// Reads one group's records in one space.
///
/// A read may see part of a commit that is under way, so callers bound their reads by a position
/// that they know to be committed.
#[derive(Clone)]
pub struct Records {
    pub(crate) keyspace: Keyspace,
    pub(crate) group: GroupId,
}

impl Records {
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.keyspace.get(self.group.key(key))?.map(Bytes::from))
    }

    pub fn read<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| codec::decode(&bytes)).transpose()
    }

    /// The records whose keys are `prefix` followed by something in `range`, with `prefix` cut off.
    ///
    /// The iterator keeps memtables alive: read a page, and drop it.
    pub fn scan<R: RangeBounds<Vec<u8>>>(
        &self,
        prefix: &[u8],
        range: R,
    ) -> impl DoubleEndedIterator<Item = Result<(Bytes, Bytes)>> + use<R> {
        let prefix = self.group.key(prefix);
        let (first, last) = fjall::util::prefix_to_range(&prefix);
        let or = |bound: Bound<&Vec<u8>>, edge| match bound {
            Bound::Unbounded => edge,
            bound => bound.map(|suffix| [&prefix[..], suffix].concat().into()),
        };
        let bounds = (or(range.start_bound(), first), or(range.end_bound(), last));
        self.keyspace.range(bounds).map(move |guard| {
            let (key, value) = guard.into_inner()?;
            Ok((Bytes::from(key).slice(prefix.len()..), value.into()))
        })
    }

    /// Every value under `prefix`, in key order.
    pub fn values<T: DeserializeOwned>(
        &self,
        prefix: &[u8],
    ) -> impl Iterator<Item = Result<T>> + use<T> {
        self.scan(prefix, ..).map(|record| codec::decode(&record?.1))
    }
}
