//! Syncs fjall's journal through a file descriptor of the store's own.
//!
//! Linux reports a failed write-back once to each descriptor. fjall's flush worker syncs the journal
//! too, and poisons the database only after it has let go of the journal's lock. Through fjall's
//! descriptor, the writer's sync could succeed in between, although the data was lost.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use fjall::{Database, PersistMode};

use crate::error::Result;

pub(crate) struct Journal {
    database: Database,
    folder: PathBuf,
    /// The number in the file's name, which rises by one each time that fjall starts another file.
    number: u64,
    file: File,
}

impl Journal {
    /// Opens the newest journal file of the database in `folder`.
    pub(crate) fn open(database: Database, folder: &Path) -> Result<Self> {
        let number = newest_number(folder)?;
        let file = open_file(folder, number)?;
        Ok(Self { database, folder: folder.into(), number, file })
    }

    /// Makes every commit so far durable.
    pub(crate) fn sync(&mut self) -> Result<()> {
        self.database.persist(PersistMode::Buffer)?;
        loop {
            self.file.sync_data()?;
            match open_file(&self.folder, self.number + 1) {
                Ok(next) => self.file = next,
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => break,
                Err(cause) => return Err(cause.into()),
            }
            self.number += 1;
        }
        // This fails if a worker has, as on a file that was opened here only just now.
        Ok(self.database.persist(PersistMode::Buffer)?)
    }
}

fn open_file(folder: &Path, number: u64) -> io::Result<File> {
    File::open(folder.join(format!("{number}.jnl")))
}

/// The number of the newest journal file of the database in `folder`.
pub(crate) fn newest_number(folder: &Path) -> Result<u64> {
    let mut number = 0;
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let found = name.to_str().and_then(|name| name.strip_suffix(".jnl")?.parse().ok());
        number = number.max(found.unwrap_or(0));
    }
    Ok(number)
}
