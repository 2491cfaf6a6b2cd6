use std::{collections::BTreeMap, ops::Range};

use crate::types::Entry;

/// The newest entries of a log, in memory and with their payloads.
///
/// openraft may read an entry before the store has it, and reads every entry again to apply it. So
/// an entry stays here until it is both stored and applied.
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

    /// Those of `indexes` that the tail has.
    pub(crate) fn read(&self, indexes: Range<u64>) -> Vec<Entry> {
        self.entries.range(indexes).map(|(_, entry)| entry.clone()).collect()
    }

    /// The log's entries among `indexes`, or `None` if some may be only in the store. The tail
    /// reaches to the end of the log, so it has all of them if it has the first.
    pub(crate) fn read_all(&self, indexes: Range<u64>) -> Option<Vec<Entry>> {
        let has_all = indexes.is_empty() || self.entries.contains_key(&indexes.start);
        has_all.then(|| self.read(indexes))
    }

    pub(crate) fn purge_before(&mut self, end: u64) {
        self.entries = self.entries.split_off(&end);
    }

    pub(crate) fn truncate_from(&mut self, index: u64) {
        self.entries.split_off(&index);
        self.stored_end = self.stored_end.min(index);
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
        self.purge_before(self.stored_end.min(self.applied_end));
    }
}
