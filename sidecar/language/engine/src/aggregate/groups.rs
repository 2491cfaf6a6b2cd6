use std::{
    collections::{HashMap, hash_map::Entry},
    hash::Hash,
};

use bytes::Bytes;
use runnel_model::Invalid;

use crate::state::StateBuffer;

/// The groups that a batch touches, numbered in the order of their first rows.
pub(super) struct Groups<K> {
    /// Only used for lookups, so its random order does not show.
    numbers: HashMap<K, usize, ahash::RandomState>,
    /// Each group's key in the store.
    pub(super) keys: Vec<Bytes>,
    /// Each group's stored value, or `None` for a new group.
    pub(super) stored: Vec<Option<Bytes>>,
    pub(super) first_rows: Vec<u32>,
    /// Pairs of a row and a group that it belongs to, in row order. With hopping windows, a row
    /// belongs to several.
    pub(super) members: Vec<(usize, usize)>,
    /// The estimated size of a new group's record, apart from its key and any text.
    record_bytes: usize,
    /// For each row, how many bytes of text it could add to a record.
    text_bytes: Vec<usize>,
    /// An estimate of the total size of the groups' records after the update.
    pub(super) bytes: usize,
}

impl<K: Hash + Eq> Groups<K> {
    pub(super) fn new(record_bytes: usize, text_bytes: Vec<usize>) -> Self {
        Self {
            numbers: HashMap::default(),
            keys: Vec::new(),
            stored: Vec::new(),
            first_rows: Vec::new(),
            members: Vec::new(),
            record_bytes,
            text_bytes,
            bytes: 0,
        }
    }

    /// Adds a row to a group. If the group is new to this batch, `key` is called and the group's
    /// record is read.
    pub(super) fn add(
        &mut self,
        row: usize,
        group: K,
        buffer: &StateBuffer<'_>,
        key: impl FnOnce() -> Bytes,
    ) -> Result<(), Invalid> {
        let number = match self.numbers.entry(group) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let key = key();
                let stored = buffer.get(&key)?;
                self.bytes +=
                    key.len() + stored.as_ref().map_or(key.len() + self.record_bytes, Bytes::len);
                self.keys.push(key);
                self.stored.push(stored);
                self.first_rows.push(row as u32);
                *new.insert(self.keys.len() - 1)
            }
        };
        self.bytes += self.text_bytes[row];
        self.members.push((row, number));
        Ok(())
    }
}
