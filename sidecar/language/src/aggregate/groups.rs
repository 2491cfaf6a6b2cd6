use std::{
    collections::{HashMap, hash_map::Entry},
    hash::Hash,
};

use bytes::Bytes;
use runnel_model::Invalid;

use crate::memory::Memory;

/// The groups that a batch touches, in the order of their first rows.
pub(super) struct Groups<K> {
    numbers: HashMap<K, usize, ahash::RandomState>,
    /// Where each is stored, and what is stored there.
    pub(super) keys: Vec<Bytes>,
    pub(super) stored: Vec<Option<Bytes>>,
    pub(super) first_rows: Vec<u32>,
    /// A row with one of its groups, in order of the rows.
    pub(super) members: Vec<(usize, usize)>,
    /// About what a new group's record takes beside its key and its text.
    record_bytes: usize,
    /// For each row, the text that it could add to a record.
    text_bytes: Vec<usize>,
    /// What the records could come to.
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

    pub(super) fn add(
        &mut self,
        row: usize,
        group: K,
        memory: &Memory<'_>,
        key: impl FnOnce() -> Bytes,
    ) -> Result<(), Invalid> {
        let number = match self.numbers.entry(group) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let key = key();
                let stored = memory.get(&key)?;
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
