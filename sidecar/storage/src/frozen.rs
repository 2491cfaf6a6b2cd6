use std::sync::Arc;

use bytes::Bytes;
use fjall::{AbstractTree, Database};
use lsm_tree::{Guard, IterGuardImpl};

use crate::{Folder, Records, Result};

/// The records of one space as they were at one moment, however slowly they are read. No payload
/// is reclaimed while this lives.
///
/// A fjall snapshot would keep every memtable written since in memory. An iterator on the tree
/// beneath it keeps only those of that moment.
pub struct Frozen {
    records: Box<dyn DoubleEndedIterator<Item = IterGuardImpl> + Send>,
    prefix_bytes: usize,
    folder: Arc<Folder>,
    _payloads: Arc<()>,
}

impl Frozen {
    pub(crate) fn new(database: &Database, records: &Records, payloads: Arc<()>) -> Self {
        let (moment, prefix) = (database.snapshot(), records.shelf.key(records.space, &[]));
        Self {
            records: records.keyspace.tree.prefix(&prefix, moment.seqno(), None),
            prefix_bytes: prefix.len(),
            folder: records.folder.clone(),
            _payloads: payloads,
        }
    }
}

impl Iterator for Frozen {
    type Item = Result<(Bytes, Bytes)>;

    fn next(&mut self) -> Option<Self::Item> {
        let record = self.records.next()?.into_inner().map_err(fjall::Error::from);
        let record = self.folder.noting(record);
        Some(record.map(|(key, value)| (Bytes::from(key).slice(self.prefix_bytes..), value.into())))
    }
}
