use std::{collections::BTreeMap, ops::Range};

use crate::Entry;

/// The newest entries of a log. openraft may read an entry before the store has it, and reads each
/// again to apply it, so entries stay here until they are both stored and applied.
#[derive(Default)]
pub(crate) struct Tail {
    entries: BTreeMap<u64, Entry>,
    stored_end: u64,
    applied_end: u64,
}

impl Tail {
    pub(crate) fn push(&mut self, entry: Entry) {
        self.entries.insert(entry.log_id.index, entry);
    }

    pub(crate) fn read(&self, indexes: Range<u64>) -> Vec<Entry> {
        self.entries.range(indexes).map(|(_, entry)| entry.clone()).collect()
    }

    pub(crate) fn purge(&mut self, end: u64) {
        self.entries = self.entries.split_off(&end);
    }

    pub(crate) fn truncate(&mut self, end: u64) {
        self.entries.split_off(&end);
        self.stored_end = self.stored_end.min(end);
    }

    pub(crate) fn stored_up_to(&mut self, end: u64) {
        self.stored_end = end;
        self.evict();
    }

    pub(crate) fn applied_up_to(&mut self, end: u64) {
        self.applied_end = end;
        self.evict();
    }

    fn evict(&mut self) {
        self.entries = self.entries.split_off(&self.stored_end.min(self.applied_end));
    }
}
