use std::{
    ops::{Bound, RangeBounds},
    sync::Arc,
};

use bytes::Bytes;
use fjall::Keyspace;
use serde::de::DeserializeOwned;

use crate::{
    codec,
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
    pub(crate) keyspace: Keyspace,
    pub(crate) namespace: Namespace,
    pub(crate) space: Space,
    pub(crate) folder: Arc<Folder>,
}

impl Records {
    /// The bytes of a record.
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let value = self.keyspace.get(self.namespace.key(self.space, key));
        Ok(self.folder.record_damage(value)?.map(Bytes::from))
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
        let prefix = self.namespace.key(self.space, prefix);
        let folder = self.folder.clone();
        let (first, last) = fjall::util::prefix_to_range(&prefix);
        let prefixed = |bound: Bound<&Vec<u8>>, if_unbounded| match bound {
            Bound::Unbounded => if_unbounded,
            bound => bound.map(|suffix| [&prefix[..], suffix].concat().into()),
        };
        let bounds = (prefixed(range.start_bound(), first), prefixed(range.end_bound(), last));
        self.keyspace.range(bounds).map(move |guard| {
            let (key, value) = folder.record_damage(guard.into_inner())?;
            Ok((Bytes::from(key).slice(prefix.len()..), value.into()))
        })
    }

    /// The decoded values of all records whose keys start with `prefix`, in key order.
    pub fn values<T: DeserializeOwned>(
        &self,
        prefix: &[u8],
    ) -> impl Iterator<Item = Result<T>> + use<T> {
        self.scan(prefix, ..).map(|record| codec::decode(&record?.1))
    }
}
