use std::sync::Arc;

use bytes::Bytes;
use fjall::{AbstractTree, Database};
use lsm_tree::{Guard, IterGuardImpl};

use crate::{error::Result, folder::Folder, records::Records};

/// An iterator over the records of one space as they were at one moment, however slowly it is read.
/// No payload is reclaimed while it lives, so those that the records refer to stay readable.
///
/// It iterates over the LSM tree itself, which keeps only the memtables of that moment in memory.
/// A fjall snapshot would also keep every memtable that is written later.
pub struct RecordSnapshot {
    records: Box<dyn DoubleEndedIterator<Item = IterGuardImpl> + Send>,
    prefix_bytes: usize,
    folder: Arc<Folder>,
    /// Tells the store that a snapshot is live.
    _token: Arc<()>,
}

impl RecordSnapshot {
    pub(crate) fn new(database: &Database, records: &Records, token: Arc<()>) -> Self {
        let moment = database.snapshot();
        let prefix = records.namespace.key(records.space, &[]);
        Self {
            records: records.keyspace.tree.prefix(&prefix, moment.seqno(), None),
            prefix_bytes: prefix.len(),
            folder: records.folder.clone(),
            _token: token,
        }
    }
}

impl Iterator for RecordSnapshot {
    type Item = Result<(Bytes, Bytes)>;

    fn next(&mut self) -> Option<Self::Item> {
        let record = self.records.next()?.into_inner().map_err(fjall::Error::from);
        let record = self.folder.record_damage(record);
        Some(record.map(|(key, value)| (Bytes::from(key).slice(self.prefix_bytes..), value.into())))
    }
}
