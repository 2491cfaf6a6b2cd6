use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;

use crate::{PayloadKey, Result, Shelf, Space, codec};

/// When a write counts as done. Either way, writes reach the disk in the order of their submission.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Once readers can see it. For what can be derived again from the log.
    Visible,
    /// Once it would survive a power cut.
    Synced,
}

/// Changes to one shelf's records in one space, which commit together or not at all.
#[derive(Debug)]
pub struct Changes {
    pub(crate) shelf: Shelf,
    pub(crate) space: Space,
    /// A map, because fjall gives every item of a batch the same sequence number.
    pub(crate) records: BTreeMap<Vec<u8>, Option<Bytes>>,
    pub(crate) payloads: Vec<(PayloadKey, Bytes)>,
}

impl Changes {
    pub fn new(shelf: Shelf, space: Space) -> Self {
        Self { shelf, space, records: BTreeMap::new(), payloads: Vec::new() }
    }

    pub fn put(&mut self, key: impl Into<Vec<u8>>, value: Bytes) {
        self.records.insert(key.into(), Some(value));
    }

    pub fn write<T: Serialize>(&mut self, key: impl Into<Vec<u8>>, value: &T) -> Result<()> {
        codec::encode(value).map(|bytes| self.put(key, bytes))
    }

    pub fn remove(&mut self, key: impl Into<Vec<u8>>) {
        self.records.insert(key.into(), None);
    }

    pub fn put_payload(&mut self, key: PayloadKey, rows: Bytes) {
        self.payloads.push((key, rows));
    }

    pub fn record_count(&self) -> usize {
        self.records.len()
    }

    /// What these changes do to `key`: nothing, remove it, or give it a value.
    pub fn pending(&self, key: &[u8]) -> Option<Option<&Bytes>> {
        self.records.get(key).map(Option::as_ref)
    }
}
