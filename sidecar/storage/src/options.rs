use std::{fmt::Debug, io, sync::Arc};

use runnel_env::Env;

use crate::engine::OpenEngine;

/// The settings of a store.
#[derive(Debug, Clone)]
pub struct Options {
    /// The budget for all active memtables. Those that are being flushed can take twice as much
    /// on top of it.
    pub memtable_bytes: u64,
    /// The size of fjall's block cache.
    pub cache_bytes: u64,
    /// The smallest size at which a segment is full. Segments grow larger as the data grows.
    pub segment_bytes: u64,
    /// Free space that new rows may not take. It keeps flushes, compactions, commits and deletions
    /// working, since one write that meets a full disk poisons fjall.
    pub reserve_bytes: u64,
    /// The space that is set aside for a start on a disk with no byte free.
    pub ballast_bytes: u64,
    /// Set only by tests.
    pub disk: Option<Arc<dyn Disk>>,
    /// Takes the place of fjall. Set only by the simulator.
    pub engine: Option<Arc<dyn OpenEngine>>,
    /// The clock, ids and blocking threads of the store and of the replicas on it.
    pub env: Env,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            memtable_bytes: 16 << 20,
            cache_bytes: 16 << 20,
            segment_bytes: 128 << 20,
            reserve_bytes: 256 << 20,
            ballast_bytes: 96 << 20,
            disk: None,
            engine: None,
            env: Env::system(),
        }
    }
}

/// A hook with which a test can delay a sync, fail it, or learn what would survive a power cut.
pub trait Disk: Debug + Send + Sync {
    /// Called after each sync of the journal, before any write is acknowledged.
    fn synced(&self) -> io::Result<()>;
}
