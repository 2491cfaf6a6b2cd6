//! How full the disk is, and what may still be written to it.
//!
//! The store itself refuses no write, so callers check first. The reserve is given up in steps, so
//! that the work which frees space is the last to stop:
//!
//! | Free, of the reserve | What stops |
//! |---|---|
//! | Under all | New rows |
//! | Under 5/8 | Pipelines, which would otherwise keep their input from being freed |
//! | Under 1/2 | Rows that another node has accepted |

use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    store::Store,
};

/// How full a disk is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fullness {
    #[default]
    HasRoom,
    /// Too full for new rows.
    ForWrites,
    /// Too full for the output of pipelines as well.
    ForPipelines,
}

/// The free space of a node's disk.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct DiskSpace {
    /// The free space beyond the reserve, which is what new rows may take.
    pub available_bytes: u64,
    pub fullness: Fullness,
}

impl DiskSpace {
    /// That of a disk which cannot be measured.
    pub const NONE: Self = Self { available_bytes: 0, fullness: Fullness::ForPipelines };

    /// Whether new rows are refused.
    pub fn is_full(self) -> bool {
        self.fullness > Fullness::HasRoom
    }
}

impl Store {
    pub fn space(&self) -> Result<DiskSpace> {
        let free_bytes = self.engine().free_bytes()?;
        let reserve_bytes = self.reserve_bytes();
        let fullness = if free_bytes >= reserve_bytes {
            Fullness::HasRoom
        } else if free_bytes >= reserve_bytes / 8 * 5 {
            Fullness::ForWrites
        } else {
            Fullness::ForPipelines
        };
        Ok(DiskSpace { available_bytes: free_bytes.saturating_sub(reserve_bytes), fullness })
    }

    /// Fails with [`Error::NearlyFull`] if less than the reserve is free.
    pub fn check_space(&self) -> Result<()> {
        self.check_free(self.reserve_bytes())
    }

    /// Like [`Self::check_space`], for rows that another node has already accepted. A Raft log that
    /// cannot grow also blocks the deletions that would free space.
    pub fn check_space_for_replication(&self) -> Result<()> {
        self.check_free(self.reserve_bytes() / 2)
    }

    fn check_free(&self, reserve_bytes: u64) -> Result<()> {
        match self.engine().free_bytes()? < reserve_bytes {
            true => Err(Error::NearlyFull { reserve_bytes }),
            false => Ok(()),
        }
    }
}
