//! fjall takes damage in its journal for a torn tail, and drops all that follows without an error.
//! So synced commits are counted twice: in the journal, and in a file beside it.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use crate::{Error, Result};

pub(crate) struct HighWater(File);

impl HighWater {
    /// Fails if the file has seen more commits than the database `recovered`.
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
        Ok(Self(file))
    }

    /// Called after the journal's sync, so the file is never ahead and needs no sync of its own.
    pub(crate) fn raise(&self, commits: u64) -> io::Result<()> {
        self.0.write_all_at(&commits.to_be_bytes(), 0)
    }
}
