//! What a store holds at one moment.

use std::ops::Bound;

use bytes::Bytes;
use imbl::OrdMap;
use runnel_model::PartitionId;
use runnel_storage::{Changes, KeyBounds, Namespace, PayloadKey, RecordIter, Space};

/// A payload's namespace and key, in a form that sorts.
pub(super) type PayloadId = (Namespace, u64, u32, PartitionId, u8);

pub(super) fn payload_id(namespace: Namespace, key: &PayloadKey) -> PayloadId {
    (namespace, key.entry, key.slot, key.partition, key.class as u8)
}

/// Cheap to clone.
#[derive(Clone, Default)]
pub(super) struct Image {
    log: OrdMap<Bytes, Bytes>,
    state: OrdMap<Bytes, Bytes>,
    pub(super) payloads: OrdMap<PayloadId, (PayloadKey, Bytes)>,
    /// How many syncs have begun.
    pub(super) commits: u64,
}

impl Image {
    pub(super) fn records(&self, space: Space) -> &OrdMap<Bytes, Bytes> {
        if space == Space::Log { &self.log } else { &self.state }
    }

    /// Returns the bytes written.
    pub(super) fn apply(
        &mut self,
        Changes { namespace, space, records, payloads }: Changes,
    ) -> usize {
        let mut bytes = 0;
        let stored = if space == Space::Log { &mut self.log } else { &mut self.state };
        for (key, value) in records {
            let key = Bytes::from(namespace.key(space, &key));
            bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
            match value {
                Some(value) => stored.insert(key, value),
                None => stored.remove(&key),
            };
        }
        for (key, rows) in payloads {
            bytes += rows.len();
            self.payloads.insert(payload_id(namespace, &key), (key, rows));
        }
        bytes
    }

    pub(super) fn range(&self, space: Space, keys: KeyBounds) -> RecordIter {
        Box::new(Range { records: self.records(space).clone(), keys })
    }
}

struct Range {
    records: OrdMap<Bytes, Bytes>,
    /// Those that are left.
    keys: KeyBounds,
}

impl Iterator for Range {
    type Item = runnel_storage::Result<(Bytes, Bytes)>;

    fn next(&mut self) -> Option<Self::Item> {
        let (key, value) = self.records.range(self.keys.clone()).next()?;
        self.keys.0 = Bound::Excluded(key.clone());
        Some(Ok((key.clone(), value.clone())))
    }
}

impl DoubleEndedIterator for Range {
    fn next_back(&mut self) -> Option<Self::Item> {
        let (key, value) = self.records.range(self.keys.clone()).next_back()?;
        self.keys.1 = Bound::Excluded(key.clone());
        Some(Ok((key.clone(), value.clone())))
    }
}
