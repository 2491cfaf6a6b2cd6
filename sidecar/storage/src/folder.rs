use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

use crate::{Error, Result};

/// The layout of the data folders that this version writes.
pub const FORMAT_VERSION: u32 = 1;

/// A data folder of a known format, which no other process can open while this lives.
pub(crate) struct Folder {
    path: PathBuf,
    lock: File,
}

impl Folder {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let unusable = |cause| Error::Folder { folder: path.into(), cause };
        fs::create_dir_all(path).map_err(unusable)?;
        let lock = File::create(path.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(path.into()),
            TryLockError::Error(cause) => unusable(cause),
        })?;

        let folder = Self { path: path.into(), lock };
        match fs::read_to_string(path.join("format")) {
            Ok(stamp) => folder.check(&stamp)?,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => folder.stamp()?,
            Err(cause) => return Err(unusable(cause)),
        }
        Ok(folder)
    }

    /// Where fjall's files are. A database is made aside and then moved in, because fjall cannot
    /// open one whose creation was cut short.
    pub(crate) fn database(&self) -> Result<PathBuf> {
        let path = self.path.join("fjall");
        if !path.try_exists()? {
            let draft = self.path.join("fjall.new");
            if draft.try_exists()? {
                fs::remove_dir_all(&draft)?;
            }
            drop(fjall::Database::builder(&draft).open()?);
            self.move_in(&draft, &path)?;
        }
        Ok(path)
    }

    pub(crate) fn high_water(&self) -> PathBuf {
        self.path.join("high-water")
    }

    pub(crate) fn free_bytes(&self) -> io::Result<u64> {
        let disk = rustix::fs::fstatvfs(&self.lock)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn check(&self, stamp: &str) -> Result<()> {
        match stamp.trim().parse() {
            Ok(FORMAT_VERSION) => Ok(()),
            Ok(found) if found > FORMAT_VERSION => {
                Err(Error::NewerFormat { folder: self.path.clone(), found })
            }
            _ => Err(Error::Damaged(format!("{:?} is not a format version", stamp.trim()))),
        }
    }

    fn stamp(&self) -> Result<()> {
        if self.path.join("fjall").try_exists()? {
            return Err(Error::Damaged(format!("{:?} holds data but no format file", self.path)));
        }
        let draft = self.path.join("format.new");
        let mut file = File::create(&draft)?;
        writeln!(file, "{FORMAT_VERSION}")?;
        file.sync_all()?;
        Ok(self.move_in(&draft, &self.path.join("format"))?)
    }

    fn move_in(&self, draft: &Path, path: &Path) -> io::Result<()> {
        fs::rename(draft, path)?;
        File::open(&self.path)?.sync_all()
    }
}
