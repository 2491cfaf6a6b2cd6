//! Detects a journal that has lost synced commits.
//!
//! fjall treats damage anywhere in its journal as a torn last write, and drops everything after it
//! without an error. So the number of synced commits is stored twice: in the journal, and in a file
//! beside it. If the journal recovers fewer commits than the file has counted, the store is
//! refused.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::error::{Error, Result};

/// The key of the journal's copy of the count, in the store's own namespace.
pub(crate) const COMMITS_KEY: &[u8] = b"commits";

/// The copy of the count that is kept outside the journal.
pub(crate) struct CommitCounter {
    file: File,
    commits: Arc<AtomicU64>,
}

impl CommitCounter {
    /// Fails if the file has counted more commits than the database `recovered`.
    pub(crate) fn open(path: &Path, recovered: u64) -> Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut bytes = [0; 8];
        let synced = match file.read_exact_at(&mut bytes, 0) {
            Ok(()) => u64::from_be_bytes(bytes),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => 0,
            Err(cause) => return Err(cause.into()),
        };
        if synced > recovered {
            return Err(Error::Damaged(format!(
                "{synced} commits were synced but the journal gives back {recovered}; a node \
                 that has no peers can go on without them if you delete {path:?}"
            )));
        }
        Ok(Self { file, commits: Arc::new(recovered.into()) })
    }

    pub(crate) fn commits(&self) -> u64 {
        self.commits.load(Ordering::Acquire)
    }

    /// The count, for other threads to read.
    pub(crate) fn shared(&self) -> Arc<AtomicU64> {
        self.commits.clone()
    }

    /// Raises the count. Call it only after the journal's sync: the file is then never ahead
    /// of an undamaged journal, and needs no sync of its own.
    pub(crate) fn advance_to(&mut self, commits: u64) -> io::Result<()> {
        self.commits.store(commits, Ordering::Release);
        self.file.write_all_at(&commits.to_be_bytes(), 0)
    }
}
