use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;

use crate::{
    codec,
    error::Result,
    namespace::{Namespace, Space},
    payload::PayloadKey,
};

/// When a write counts as done. Either way, writes reach the disk in the order of their submission,
/// so a synced write also makes every earlier write durable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Done once readers can see it. Use this for data that can be derived again from the Raft log.
    Visible,
    /// Done once it would survive a power cut.
    Synced,
}

/// A write batch for one space of one namespace. Its changes commit together or not at all.
#[derive(Debug)]
pub struct Changes {
    pub namespace: Namespace,
    pub space: Space,
    /// The last change to each key, where `None` removes it. A key may occur only once, because
    /// fjall gives every item of a batch the same sequence number.
    pub records: BTreeMap<Vec<u8>, Option<Bytes>>,
    pub payloads: Vec<(PayloadKey, Bytes)>,
}

impl Changes {
    /// An empty batch.
    pub fn new(namespace: Namespace, space: Space) -> Self {
        Self { namespace, space, records: BTreeMap::new(), payloads: Vec::new() }
    }

    /// Sets a record to these bytes.
    pub fn put(&mut self, key: impl Into<Vec<u8>>, value: Bytes) {
        self.records.insert(key.into(), Some(value));
    }

    /// Sets a record to `value`, encoded by [`codec::encode`].
    pub fn write<T: Serialize>(&mut self, key: impl Into<Vec<u8>>, value: &T) -> Result<()> {
        codec::encode(value).map(|bytes| self.put(key, bytes))
    }

    /// Removes a record, if it exists.
    pub fn remove(&mut self, key: impl Into<Vec<u8>>) {
        self.records.insert(key.into(), None);
    }

    /// Stores a payload. Payloads belong to the namespace as a whole, and not to one of its spaces.
    pub fn put_payload(&mut self, key: PayloadKey, rows: Bytes) {
        self.payloads.push((key, rows));
    }

    /// The number of records that are set or removed.
    pub fn record_count(&self) -> usize {
        self.records.len()
    }

    /// What this batch does to `key`: `None` if nothing, `Some(None)` if it removes the record, and
    /// otherwise the record's new value.
    pub fn pending(&self, key: &[u8]) -> Option<Option<&Bytes>> {
        self.records.get(key).map(Option::as_ref)
    }
}
