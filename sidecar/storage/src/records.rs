use std::{
    ops::{Bound, RangeBounds},
    sync::Arc,
};

use bytes::Bytes;
use fjall::Keyspace;
use serde::de::DeserializeOwned;

use crate::{Folder, Result, Shelf, Space, codec};

/// Reads one shelf's records in one space.
///
/// A read may see part of a commit that is under way, so callers bound their reads by a position
/// that they know to be committed.
#[derive(Clone)]
pub struct Records {
    pub(crate) keyspace: Keyspace,
    pub(crate) shelf: Shelf,
    pub(crate) space: Space,
    pub(crate) folder: Arc<Folder>,
}

impl Records {
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let value = self.keyspace.get(self.shelf.key(self.space, key));
        Ok(self.folder.noting(value)?.map(Bytes::from))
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
        let (prefix, folder) = (self.shelf.key(self.space, prefix), self.folder.clone());
        let (first, last) = fjall::util::prefix_to_range(&prefix);
        let or = |bound: Bound<&Vec<u8>>, edge| match bound {
            Bound::Unbounded => edge,
            bound => bound.map(|suffix| [&prefix[..], suffix].concat().into()),
        };
        let bounds = (or(range.start_bound(), first), or(range.end_bound(), last));
        self.keyspace.range(bounds).map(move |guard| {
            let (key, value) = folder.noting(guard.into_inner())?;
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
