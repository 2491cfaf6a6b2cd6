//! The fjall database and its keyspaces, which readers and the writer thread share.

use std::path::Path;

use fjall::{Database, Keyspace, KeyspaceCreateOptions, config::PartitioningPolicy};

use crate::{error::Result, memtables, namespace::Space, options::Options, segments::Segments};

/// fjall reserves its first worker for flushes. Given a compaction, that worker spins until another
/// is free to take it. The second may be busy with a flush, so there is a third.
const WORKER_THREADS: usize = 3;

pub(crate) struct Keyspaces {
    pub(crate) segments: Segments,
    pub(crate) log: Keyspace,
    pub(crate) state: Keyspace,
    pub(crate) database: Database,
}

impl Keyspaces {
    pub(crate) fn open(path: &Path, options: &Options) -> Result<Self> {
        let database = Database::builder(path)
            .cache_size(options.cache_bytes)
            .worker_threads(WORKER_THREADS)
            .open()?;
        Ok(Self {
            segments: Segments::open(database.clone(), options.segment_bytes)?,
            log: database.keyspace("log", memtables::keyspace_options)?,
            state: database.keyspace("state", state_options)?,
            database,
        })
    }

    pub(crate) fn of(&self, space: Space) -> &Keyspace {
        match space {
            Space::Log => &self.log,
            Space::State(_) => &self.state,
        }
    }
}

/// Partitions the filters and indexes of the state's tables, since those of a large table outgrow
/// the cache. By default fjall keeps them whole on its upper levels, and would then read a megabyte
/// of one again for each key.
fn state_options() -> KeyspaceCreateOptions {
    let below_the_first_level = || PartitioningPolicy::new([false, true]);
    memtables::keyspace_options()
        .filter_block_partitioning_policy(below_the_first_level())
        .index_block_partitioning_policy(below_the_first_level())
}
