//! Keeps slow uploads on disk until they are whole, so that they hold no memory that others need.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::Arc,
};

use parking_lot::Mutex;
use runnel_env::Env;
use runnel_error::{Error, Result, blocking, error};

/// Uploads leave this much of the disk free, which is more than a store keeps in reserve.
const MIN_FREE_BYTES: u64 = 320 << 20;

/// A folder for files that have no name, and so vanish with the process.
pub(crate) struct Spool {
    env: Env,
    folder: PathBuf,
    /// The size that the open files may come to have.
    promised_bytes: Mutex<u64>,
}

/// The start of one upload.
pub(crate) struct SpoolFile {
    spool: Arc<Spool>,
    file: Arc<File>,
    promised_bytes: u64,
    pub(crate) length: usize,
}

impl Spool {
    pub(crate) fn new(env: Env, folder: PathBuf) -> Self {
        Self { env, folder, promised_bytes: Mutex::default() }
    }

    /// A file for up to `bytes`. `None` if the disk has no room for that.
    pub(crate) async fn create(self: &Arc<Self>, bytes: usize) -> Option<SpoolFile> {
        let spool = self.clone();
        let create = move || {
            let file = tempfile::tempfile_in(&spool.folder).ok()?;
            let disk = rustix::fs::fstatvfs(&file).ok()?;
            let mut promised_bytes = spool.promised_bytes.lock();
            let needed_bytes = MIN_FREE_BYTES + *promised_bytes + bytes as u64;
            (disk.f_bavail.saturating_mul(disk.f_frsize) >= needed_bytes).then(|| {
                *promised_bytes += bytes as u64;
                SpoolFile {
                    spool: spool.clone(),
                    file: file.into(),
                    promised_bytes: bytes as u64,
                    length: 0,
                }
            })
        };
        self.env.blocking(create).await.ok()?
    }
}

impl SpoolFile {
    pub(crate) async fn append(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.length += bytes.len();
        let file = self.file.clone();
        blocking(&self.spool.env, move || (&*file).write_all(&bytes).map_err(failed)).await
    }

    pub(crate) async fn into_bytes(self) -> Result<Vec<u8>> {
        let env = self.spool.env.clone();
        let read = move || {
            let mut bytes = vec![0; self.length];
            self.file.read_exact_at(&mut bytes, 0).map_err(failed).map(|()| bytes)
        };
        blocking(&env, read).await
    }
}

impl Drop for SpoolFile {
    fn drop(&mut self) {
        *self.spool.promised_bytes.lock() -= self.promised_bytes;
    }
}

fn failed(cause: io::Error) -> Error {
    error!(Unavailable, "cannot keep a slow upload on disk: {cause}")
}
