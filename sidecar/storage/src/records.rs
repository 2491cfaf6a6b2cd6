use std::{
    ops::{Bound, RangeBounds},
    sync::Arc,
};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::{
    codec,
    engine::{Engine, KeyBounds, RecordIter},
    error::Result,
    folder::Folder,
    namespace::{Namespace, Space},
};

/// A reader of one space of one namespace. Every read may block on the disk.
///
/// A read may see part of a commit that is in progress, so callers bound their reads by a position
/// that they know to be committed.
#[derive(Clone)]
pub struct Records {
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) namespace: Namespace,
    pub(crate) space: Space,
    pub(crate) folder: Arc<Folder>,
}

impl Records {
    /// The bytes of a record.
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.folder.record_damage(self.engine.get(self.space, &self.namespace.key(self.space, key)))
    }

    /// A record, decoded by [`codec::decode`].
    pub fn read<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| codec::decode(&bytes)).transpose()
    }

    /// The records whose keys are `prefix` followed by something in `range`, with `prefix` cut off.
    ///
    /// The iterator keeps flushed memtables in memory, so read one page and then drop it.
    pub fn scan<R: RangeBounds<Vec<u8>>>(
        &self,
        prefix: &[u8],
        range: R,
    ) -> impl DoubleEndedIterator<Item = Result<(Bytes, Bytes)>> + use<R> {
        self.read_with(Engine::range, prefix, range)
    }

    /// Like [`Self::scan`], through one of the engine's two ways to read a range.
    pub(crate) fn read_with<R: RangeBounds<Vec<u8>>>(
        &self,
        read: fn(&(dyn Engine + 'static), Space, KeyBounds) -> RecordIter,
        prefix: &[u8],
        range: R,
    ) -> RecordIter {
        let prefix = self.namespace.key(self.space, prefix);
        let folder = self.folder.clone();
        let (first, last) = fjall::util::prefix_to_range(&prefix);
        let prefixed = |bound: Bound<&Vec<u8>>, if_unbounded| match bound {
            Bound::Unbounded => Bound::map(if_unbounded, Bytes::from),
            bound => bound.map(|suffix| [&prefix[..], suffix].concat().into()),
        };
        let bounds = (prefixed(range.start_bound(), first), prefixed(range.end_bound(), last));
        Box::new(read(&*self.engine, self.space, bounds).map(move |record| {
            let (key, value) = folder.record_damage(record)?;
            Ok((key.slice(prefix.len()..), value))
        }))
    }

    /// The decoded values of all records whose keys start with `prefix`, in key order.
    pub fn values<T: DeserializeOwned>(
        &self,
        prefix: &[u8],
    ) -> impl Iterator<Item = Result<T>> + use<T> {
        self.scan(prefix, ..).map(|record| codec::decode(&record?.1))
    }
}
