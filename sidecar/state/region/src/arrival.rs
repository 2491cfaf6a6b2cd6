//! The order in which a region's batches were written.

use runnel_storage::PayloadKey;
use serde::{Deserialize, Serialize};

/// Where a batch is in its region's Raft log. This orders batches across partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Arrival {
    /// The index of the Raft entry.
    pub entry: u64,
    /// The index among the entry's payloads.
    pub slot: u32,
}

impl From<&PayloadKey> for Arrival {
    fn from(&PayloadKey { entry, slot, .. }: &PayloadKey) -> Self {
        Self { entry, slot }
    }
}
