//! The records in which an accumulator keeps what would not fit in its group's own record.

use bytes::Bytes;
use runnel_model::Invalid;
use runnel_rows::state::{Record, StateBuffer, keys_under};

/// The bytes at the start of a value that say when it was written.
const WRITTEN_BYTES: usize = size_of::<i64>();

/// One accumulator's records, in the order of their keys.
pub struct Entries<'a, 'b> {
    pub buffer: &'a mut StateBuffer<'b>,
    /// Begins the keys of all the group's entries.
    pub group: &'a [u8],
    /// The accumulator's index in its group, which comes next in a key.
    pub index: u16,
    pub now_nanos: i64,
}

impl Entries<'_, '_> {
    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Invalid> {
        Ok(self.buffer.get(&self.full_key(key))?.map(|value| value.slice(WRITTEN_BYTES..)))
    }

    pub(crate) fn put(&mut self, key: &[u8], value: &[u8]) {
        let value = [&self.now_nanos.to_be_bytes(), value].concat();
        self.buffer.put(self.full_key(key), value.into());
    }

    pub(crate) fn remove(&mut self, key: &[u8]) {
        self.buffer.remove(self.full_key(key));
    }

    /// The entries whose keys are at least `start`.
    pub(crate) fn from(&self, start: &[u8]) -> impl Iterator<Item = Result<Record, Invalid>> {
        let prefix = self.full_key(&[]);
        self.buffer.scan(self.full_key(start)..keys_under(&prefix).end).map(move |record| {
            record.map(|(key, value)| (key.slice(prefix.len()..), value.slice(WRITTEN_BYTES..)))
        })
    }

    fn full_key(&self, key: &[u8]) -> Bytes {
        [self.group, &self.index.to_be_bytes(), key].concat().into()
    }
}
