//! A file that only takes space. Opening a store writes what its journal holds, so on a disk with no
//! byte free it would fail for ever. Deleting the ballast makes that room.

use std::fs::{self, File};

use rustix::fs::{FallocateFlags, fallocate};

use crate::{
    error::Result,
    folder::{Folder, ignore_not_found},
};

/// Deletes the ballast if less than its size is free.
pub(crate) fn release_if_needed(folder: &Folder, ballast_bytes: u64) -> Result<()> {
    if folder.free_bytes()? < ballast_bytes {
        ignore_not_found(fs::remove_file(folder.ballast_path()))?;
    }
    Ok(())
}

/// Creates the ballast if there is none, and it leaves room for new rows.
pub(crate) fn restore(folder: &Folder, ballast_bytes: u64, reserve_bytes: u64) -> Result<()> {
    let path = folder.ballast_path();
    if path.try_exists()? || folder.free_bytes()? < reserve_bytes + 2 * ballast_bytes {
        return Ok(());
    }
    // Some network file systems cannot allocate. The empty file keeps them from being asked again.
    if let Err(error) = fallocate(File::create(path)?, FallocateFlags::empty(), 0, ballast_bytes) {
        tracing::warn!(%error, "cannot set space aside for a restart on a full disk");
    }
    Ok(())
}
