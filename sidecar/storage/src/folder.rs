use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use crate::{Error, Result};

/// The layout of the data folders that this version writes. It also reads every earlier one.
///
/// Format 2 adds a stream's input settings, to the catalog and to what a forwarder knows.
pub const FORMAT_VERSION: u32 = 2;

const FORMAT: &str = "format";
const IDENTITY: &str = "identity";
const DAMAGE: &str = "damage";
const DATABASE: &str = "fjall";
const HIGH_WATER: &str = "high-water";

/// A data folder of a known format, which no other process can open while this lives.
pub struct Folder {
    path: PathBuf,
    lock: File,
    damage: OnceLock<String>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let unusable = |cause| Error::Folder { folder: path.into(), cause };
        fs::create_dir_all(path).map_err(unusable)?;
        let lock = File::create(path.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(path.into()),
            TryLockError::Error(cause) => unusable(cause),
        })?;

        let folder = Self { path: path.into(), lock, damage: OnceLock::new() };
        match folder.read(FORMAT)?.map(|stamp| folder.readable_format(&stamp)).transpose()? {
            Some(FORMAT_VERSION) => {}
            None if folder.has_data()? => {
                return Err(Error::Damaged(format!("{path:?} holds data but no format file")));
            }
            // Before any record is written, so that an older version refuses the folder, and
            // does not take it for damaged.
            Some(_) | None => folder.replace(FORMAT, &format!("{FORMAT_VERSION}\n"))?,
        }
        Ok(Arc::new(folder))
    }

    pub fn has_data(&self) -> Result<bool> {
        Ok(self.path.join(DATABASE).try_exists()?)
    }

    /// Whose data this is. It lies outside the database, so that it outlives damage there.
    pub fn identity(&self) -> Result<Option<String>> {
        self.read(IDENTITY)
    }

    pub fn set_identity(&self, identity: &str) -> Result<()> {
        self.replace(IDENTITY, identity)
    }

    /// The first damage that was found since the folder was opened.
    pub fn damage(&self) -> Option<&str> {
        self.damage.get().map(String::as_str)
    }

    /// The damage that an earlier process found. It is told only once.
    pub fn take_earlier_damage(&self) -> Result<Option<String>> {
        let damage = self.read(DAMAGE)?;
        absent_is_fine(fs::remove_file(self.path.join(DAMAGE)))?;
        Ok(damage)
    }

    /// Deletes all that a store has written here. None may be open.
    pub fn discard_data(&self) -> Result<()> {
        absent_is_fine(fs::remove_file(self.path.join(DAMAGE)))?;
        absent_is_fine(fs::remove_file(self.path.join(HIGH_WATER)))?;
        absent_is_fine(fs::remove_dir_all(self.path.join(DATABASE)))?;
        Ok(File::open(&self.path)?.sync_all()?)
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let disk = rustix::fs::fstatvfs(&self.lock).map_err(io::Error::from)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    pub fn disk_bytes(&self) -> Result<u64> {
        let disk = rustix::fs::fstatvfs(&self.lock).map_err(io::Error::from)?;
        Ok(disk.f_blocks.saturating_mul(disk.f_frsize))
    }

    /// Passes `result` on, and remembers it if it tells of damage, also for the next process.
    pub(crate) fn noting<T>(&self, result: Result<T, impl Into<Error>>) -> Result<T> {
        let result = result.map_err(Into::into);
        if let Err(Error::Damaged(cause)) = &result
            && self.damage.set(cause.clone()).is_ok()
        {
            let note = self.replace(DAMAGE, cause).err().map(|error| error.to_string());
            tracing::error!(cause, note, "the stored data is damaged");
        }
        result
    }

    /// Where fjall's files are. A database is made aside and then moved in, because fjall cannot
    /// open one whose creation was cut short.
    pub(crate) fn database(&self) -> Result<PathBuf> {
        let path = self.path.join(DATABASE);
        if !self.has_data()? {
            let draft = path.with_extension("new");
            absent_is_fine(fs::remove_dir_all(&draft))?;
            drop(fjall::Database::builder(&draft).open()?);
            self.move_in(&draft, &path)?;
        }
        Ok(path)
    }

    pub(crate) fn high_water(&self) -> PathBuf {
        self.path.join(HIGH_WATER)
    }

    fn readable_format(&self, stamp: &str) -> Result<u32> {
        match stamp.trim().parse() {
            Ok(found @ 1..=FORMAT_VERSION) => Ok(found),
            Ok(found) if found > FORMAT_VERSION => {
                Err(Error::NewerFormat { folder: self.path.clone(), found })
            }
            _ => Err(Error::Damaged(format!("{:?} is not a format version", stamp.trim()))),
        }
    }

    fn read(&self, name: &str) -> Result<Option<String>> {
        absent_is_fine(fs::read_to_string(self.path.join(name)))
            .map_err(|cause| Error::Folder { folder: self.path.clone(), cause })
    }

    fn replace(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path.join(name);
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        Ok(self.move_in(&draft, &path)?)
    }

    fn move_in(&self, draft: &Path, path: &Path) -> io::Result<()> {
        fs::rename(draft, path)?;
        File::open(&self.path)?.sync_all()
    }
}

fn absent_is_fine<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
