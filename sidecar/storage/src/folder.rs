//! The data folder, and the small files that lie beside the database.
//!
//! | Entry | Holds |
//! |---|---|
//! | `format` | The format version. A migration raises an older one, and a newer one is refused. |
//! | `lock` | An advisory lock that keeps a second process out |
//! | `identity` | The node or forwarder that owns the data |
//! | `damage` | Damage that was found, for the next start to act on |
//! | `high-water` | The number of synced commits: see `database/commit_counter.rs` |
//! | `keyspaces` | The ids of the keyspaces that the database must have |
//! | `ballast` | Nothing but space: see `database/ballast.rs` |
//! | `fjall/` | The keyspaces `log`, `state`, `lasting-<n>`, `expiring-<n>` and `transient-<n>` |
//!
//! A running node only records damage. At its next start it can discard its data and rejoin under a
//! new id, if every Raft group has a majority without it.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use parking_lot::Mutex;

use crate::{
    error::{Error, Result},
    format::FORMAT_VERSION,
};

const FORMAT: &str = "format";
const LOCK: &str = "lock";
const IDENTITY: &str = "identity";
const DAMAGE: &str = "damage";
const COMMIT_COUNTER: &str = "high-water";
const KEYSPACES: &str = "keyspaces";
const BALLAST: &str = "ballast";
const DATABASE: &str = "fjall";

/// A locked data folder of a known format. No other process can open it until this is dropped.
pub struct Folder {
    path: PathBuf,
    lock: File,
    format: AtomicU32,
    damage: Mutex<Option<String>>,
    /// Held while the list of keyspaces is edited.
    listing: Mutex<()>,
}

impl Folder {
    /// Locks the folder at `path`, creating it if need be.
    ///
    /// Fails with [`Error::Locked`] if it is in use, and with [`Error::NewerFormat`] if a later
    /// version wrote it.
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let unusable = |cause| Error::Folder { folder: path.into(), cause };
        fs::create_dir_all(path).map_err(unusable)?;
        let lock = File::create(path.join(LOCK)).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(path.into()),
            TryLockError::Error(cause) => unusable(cause),
        })?;

        let format = AtomicU32::new(FORMAT_VERSION);
        let folder = Self {
            path: path.into(),
            lock,
            format,
            damage: Mutex::default(),
            listing: Mutex::new(()),
        };
        match folder.read(FORMAT)? {
            Some(text) => folder.format.store(folder.parse_format(&text)?, Ordering::Relaxed),
            None if folder.has_data()? => {
                return Err(Error::Damaged(format!("{path:?} holds data but no format file")));
            }
            None => folder.set_format(FORMAT_VERSION)?,
        }
        Ok(Arc::new(folder))
    }

    /// The format of the data. A new folder has [`FORMAT_VERSION`], and an older one keeps its
    /// format until a migration calls [`Self::set_format`].
    pub fn format(&self) -> u32 {
        self.format.load(Ordering::Relaxed)
    }

    /// Records the format of the data, atomically and synced.
    pub fn set_format(&self, format: u32) -> Result<()> {
        self.replace(FORMAT, &format!("{format}\n"))?;
        self.format.store(format, Ordering::Relaxed);
        Ok(())
    }

    /// Whether the folder holds a database, even an empty one.
    pub fn has_data(&self) -> Result<bool> {
        Ok(self.path.join(DATABASE).try_exists()?)
    }

    /// The text that names the owner of the data. It is kept outside the database, so that it can
    /// still be read when the database is damaged.
    pub fn identity(&self) -> Result<Option<String>> {
        self.read(IDENTITY)
    }

    /// Records the owner of the data, atomically and synced.
    pub fn set_identity(&self, identity: &str) -> Result<()> {
        self.replace(IDENTITY, identity)
    }

    /// The first damage that was found since the folder was opened.
    pub fn damage(&self) -> Option<String> {
        self.damage.lock().clone()
    }

    /// Takes back what [`Self::note_damage`] has recorded, if that was `cause`.
    pub fn forget_damage(&self, cause: &str) -> Result<()> {
        if self.damage.lock().take_if(|damage| damage == cause).is_some() {
            ignore_not_found(fs::remove_file(self.path.join(DAMAGE)))?;
        }
        Ok(())
    }

    /// Returns the damage that an earlier process recorded, and deletes the record.
    pub fn take_earlier_damage(&self) -> Result<Option<String>> {
        let damage = self.read(DAMAGE)?;
        ignore_not_found(fs::remove_file(self.path.join(DAMAGE)))?;
        Ok(damage)
    }

    /// Deletes the database and what is recorded about it. The format and the identity stay.
    ///
    /// No store may be open on the folder.
    pub fn discard_data(&self) -> Result<()> {
        ignore_not_found(fs::remove_file(self.path.join(DAMAGE)))?;
        ignore_not_found(fs::remove_file(self.path.join(COMMIT_COUNTER)))?;
        ignore_not_found(fs::remove_file(self.path.join(KEYSPACES)))?;
        ignore_not_found(fs::remove_dir_all(self.path.join(DATABASE)))?;
        Ok(File::open(&self.path)?.sync_all()?)
    }

    /// The free space of the file system that holds the folder.
    pub fn free_bytes(&self) -> Result<u64> {
        let disk = rustix::fs::fstatvfs(&self.lock).map_err(io::Error::from)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// The size of the file system that holds the folder.
    pub fn disk_bytes(&self) -> Result<u64> {
        let disk = rustix::fs::fstatvfs(&self.lock).map_err(io::Error::from)?;
        Ok(disk.f_blocks.saturating_mul(disk.f_frsize))
    }

    /// Records damage for this process and the next, unless some is recorded already.
    pub fn note_damage(&self, cause: &str) {
        let mut damage = self.damage.lock();
        if damage.is_none() {
            *damage = Some(cause.into());
            let note = self.replace(DAMAGE, cause).err().map(|error| error.to_string());
            tracing::error!(cause, note, "the stored data is damaged");
        }
    }

    /// Returns `result`, and records the damage if it reports any.
    pub(crate) fn record_damage<T>(&self, result: Result<T, impl Into<Error>>) -> Result<T> {
        let result = result.map_err(Into::into);
        if let Err(Error::Damaged(cause)) = &result {
            self.note_damage(cause);
        }
        result
    }

    /// The ids of the keyspaces that the database must have. Format 1 lists none.
    pub(crate) fn keyspace_ids(&self) -> Result<Vec<u64>> {
        let text = self.read(KEYSPACES)?.unwrap_or_default();
        let ids = text.split_whitespace().map(str::parse).collect::<Result<_, _>>();
        ids.map_err(|_| Error::Damaged(format!("the file {KEYSPACES:?} is garbled")))
    }

    /// Lists a keyspace once it exists, and stops listing it before it is deleted.
    pub(crate) fn set_keyspace_listed(&self, id: u64, is_listed: bool) -> Result<()> {
        let _turn = self.listing.lock();
        let mut ids = self.keyspace_ids()?;
        if ids.contains(&id) == is_listed {
            return Ok(());
        }
        ids.retain(|other| *other != id);
        ids.extend(is_listed.then_some(id));
        self.replace(KEYSPACES, &ids.iter().map(|id| format!("{id}\n")).collect::<String>())
    }

    /// The folder that the engine keeps its files in.
    pub fn database_path(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    pub(crate) fn ballast_path(&self) -> PathBuf {
        self.path.join(BALLAST)
    }

    /// Creates the database if there is none, and returns its path. It is created under another
    /// name and then renamed, because fjall cannot open one whose creation was interrupted.
    pub(crate) fn ensure_database(&self) -> Result<PathBuf> {
        let path = self.database_path();
        if !self.has_data()? {
            let temporary = path.with_extension("new");
            ignore_not_found(fs::remove_dir_all(&temporary))?;
            drop(fjall::Database::builder(&temporary).open()?);
            self.rename_and_sync(&temporary, &path)?;
        }
        Ok(path)
    }

    pub(crate) fn commit_counter_path(&self) -> PathBuf {
        self.path.join(COMMIT_COUNTER)
    }

    fn parse_format(&self, text: &str) -> Result<u32> {
        match text.trim().parse() {
            Ok(found @ 1..=FORMAT_VERSION) => Ok(found),
            Ok(found) if found > FORMAT_VERSION => {
                Err(Error::NewerFormat { folder: self.path.clone(), found })
            }
            _ => Err(Error::Damaged(format!("{:?} is not a format version", text.trim()))),
        }
    }

    fn read(&self, name: &str) -> Result<Option<String>> {
        ignore_not_found(fs::read_to_string(self.path.join(name)))
            .map_err(|cause| Error::Folder { folder: self.path.clone(), cause })
    }

    /// Replaces a file so that a crash leaves either its old text or the new.
    fn replace(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path.join(name);
        let temporary = path.with_extension("new");
        let mut file = File::create(&temporary)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        Ok(self.rename_and_sync(&temporary, &path)?)
    }

    fn rename_and_sync(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)?;
        File::open(&self.path)?.sync_all()
    }
}

pub(crate) fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
