//! The fjall database and its keyspaces, which readers and the writer thread share.

use std::{
    panic::{self, AssertUnwindSafe},
    path::Path,
    sync::Arc,
};

use fjall::{
    AbstractTree, Database, Keyspace, KeyspaceCreateOptions, SeqNo, config::PartitioningPolicy,
};
use lsm_tree::Guard;

use crate::{
    database::{memtables, segments::Segments},
    error::{Error, Result},
    folder::Folder,
    namespace::Space,
    options::Options,
};

/// fjall reserves its first worker for flushes. Given a compaction, that worker spins until another
/// is free to take it. The second may be busy with a flush, so there is a third.
const WORKER_THREADS: usize = 3;
/// On a small disk segments are smaller, since a few of them are always partly dead.
const MIN_SEGMENTS_PER_DISK: u64 = 32;
/// The keyspace in which fjall lists the others.
const META_KEYSPACE: u64 = 0;

pub(crate) struct Keyspaces {
    pub(crate) segments: Segments,
    pub(crate) log: Keyspace,
    pub(crate) state: Keyspace,
    pub(crate) database: Database,
}

impl Keyspaces {
    pub(crate) fn open(folder: &Arc<Folder>, options: &Options) -> Result<Self> {
        let path = folder.ensure_database()?;
        check_manifests(&path, &folder.keyspace_ids()?)?;
        let builder =
            Database::builder(&path).cache_size(options.cache_bytes).worker_threads(WORKER_THREADS);
        // fjall panics on some garbled files.
        let database = panic::catch_unwind(AssertUnwindSafe(|| builder.open()))
            .map_err(|_| Error::Damaged("the database cannot be recovered".into()))??;

        let log = database.keyspace("log", memtables::keyspace_options)?;
        let state = database.keyspace("state", state_options)?;
        folder.set_keyspace_listed(log.id(), true)?;
        folder.set_keyspace_listed(state.id(), true)?;
        let segment_bytes = options.segment_bytes.min(folder.disk_bytes()? / MIN_SEGMENTS_PER_DISK);
        let segments = Segments::open(database.clone(), folder.clone(), segment_bytes)?;
        Ok(Self { segments, log, state, database })
    }

    /// If one of fjall's threads has failed, looks for the damage that it may have met. Blocks.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let read_all_keys = || {
            let keyspaces = self.all();
            let mut items =
                keyspaces.iter().flat_map(|keyspace| keyspace.tree.iter(SeqNo::MAX, None));
            items.try_for_each(|item| item.key().map(drop)).map_err(fjall::Error::from)
        };
        match matches!(error, Error::Poisoned).then(|| read_all_keys().map_err(Error::from)) {
            Some(Err(damage @ Error::Damaged(_))) => damage,
            _ => error,
        }
    }

    pub(crate) fn all(&self) -> Vec<Keyspace> {
        [self.segments.keyspaces(), vec![self.state.clone(), self.log.clone()]].concat()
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

/// Fails if a file is missing that fjall takes as the sign of a finished database or keyspace. It
/// would start afresh, and delete the rest.
fn check_manifests(database: &Path, keyspace_ids: &[u64]) -> Result<()> {
    let ids = [META_KEYSPACE].into_iter().chain(keyspace_ids.iter().copied());
    for name in
        ["version".into()].into_iter().chain(ids.map(|id| format!("keyspaces/{id}/current")))
    {
        if !database.join(&name).try_exists()? {
            return Err(Error::Damaged(format!("the database's file {name:?} is missing")));
        }
    }
    Ok(())
}
