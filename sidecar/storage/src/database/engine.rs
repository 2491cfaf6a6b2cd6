//! Opens the database, starts its threads, and serves the store from it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread::JoinHandle,
};

use bytes::Bytes;
use fjall::{AbstractTree, KvPair};
use lsm_tree::Guard;
use parking_lot::Mutex;
use prometheus::Histogram;
use tokio::sync::watch;

use crate::{
    changes::{Changes, Durability},
    codec,
    damage::BadPayloads,
    database::{
        ballast,
        commit_counter::{COMMITS_KEY, CommitCounter},
        journal::Journal,
        keyspaces::Keyspaces,
        memtables::Memtables,
        parts::Parts,
        syncer::Syncer,
        writer::{Request, Writer},
    },
    engine::{Callback, Engine, KeyBounds, Liveness, RecordIter, ScrubPosition},
    error::Result,
    folder::Folder,
    namespace::{Namespace, Space},
    options::Options,
    payload::PayloadKey,
};

pub(crate) struct FjallEngine {
    parts: Parts,
    threads: Mutex<Vec<JoinHandle<()>>>,
    written_bytes: watch::Receiver<u64>,
    synced_commits: Arc<AtomicU64>,
    ballast_bytes: u64,
}

impl FjallEngine {
    pub(crate) fn open(
        folder: Arc<Folder>,
        options: &Options,
        sync_seconds: Histogram,
    ) -> Result<Self> {
        ballast::release_if_needed(&folder, options.ballast_bytes)?;
        let keyspaces = Arc::new(Keyspaces::open(&folder, options)?);
        Self::start(folder, keyspaces.clone(), options, sync_seconds)
            .map_err(|error| keyspaces.explain(error))
    }

    fn start(
        folder: Arc<Folder>,
        keyspaces: Arc<Keyspaces>,
        options: &Options,
        sync_seconds: Histogram,
    ) -> Result<Self> {
        let commits = keyspaces.log.get(Namespace::STORE.key(Space::Log, COMMITS_KEY))?;
        let commits = commits.map_or(Ok(0), |bytes| codec::decode(&bytes))?;
        let commit_counter = CommitCounter::open(&folder.commit_counter_path(), commits)?;

        // Recovery filled memtables that the budget does not count, so they are flushed. The
        // journal is synced first, because recovery may have read unsynced writes from the page
        // cache.
        let mut journal = Journal::open(keyspaces.database.clone(), &folder.database_path())?;
        journal.sync()?;
        let mut memtables = Memtables::new(keyspaces.database.clone(), options.memtable_bytes);
        keyspaces.all().iter().try_for_each(|keyspace| memtables.flush(keyspace))?;

        let (written_bytes_sender, written_bytes) = watch::channel(0);
        let synced_commits = commit_counter.shared();
        let syncer = Syncer {
            journal,
            commit_counter,
            failure: None,
            sync_seconds,
            disk: options.disk.clone(),
            env: options.env.clone(),
        };
        let (requests, threads) = Writer::start(
            keyspaces.clone(),
            folder.clone(),
            memtables,
            syncer,
            written_bytes_sender,
        )?;
        Ok(Self {
            parts: Parts { requests, keyspaces, folder, reserve_bytes: options.reserve_bytes },
            threads: Mutex::new(threads.into()),
            written_bytes,
            synced_commits,
            ballast_bytes: options.ballast_bytes,
        })
    }
}

impl Engine for FjallEngine {
    fn submit(&self, changes: Changes, durability: Durability, done: Callback) -> Result<()> {
        self.parts.submit(changes, durability, done)
    }

    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.parts.keyspaces.of(space).get(key)?.map(Bytes::from))
    }

    fn range(&self, space: Space, keys: KeyBounds) -> RecordIter {
        Box::new(self.parts.keyspaces.of(space).range(keys).map(|item| record(item.into_inner())))
    }

    /// This iterates over the LSM tree itself, which keeps only the memtables of this moment in
    /// memory. A fjall snapshot would also keep every memtable that is written later.
    fn snapshot(&self, space: Space, keys: KeyBounds) -> RecordIter {
        let moment = self.parts.keyspaces.database.snapshot();
        let items = self.parts.keyspaces.of(space).tree.range(keys, moment.seqno(), None);
        Box::new(items.map(|item| record(item.into_inner().map_err(Into::into))))
    }

    fn payload(&self, namespace: Namespace, key: &PayloadKey) -> Result<Option<Bytes>> {
        self.parts.segments().get(namespace, key)
    }

    fn reclaim(
        &self,
        liveness: &dyn Fn(Namespace, &PayloadKey) -> Liveness,
        bad: &BadPayloads,
    ) -> Result<usize> {
        let Parts { folder, reserve_bytes, .. } = &self.parts;
        ballast::restore(folder, self.ballast_bytes, *reserve_bytes)?;
        self.parts.reclaim(&liveness, bad)
    }

    fn tidy(&self) -> Result<()> {
        self.parts.tidy()
    }

    fn scrub(
        &self,
        from: Option<ScrubPosition>,
        bad: &BadPayloads,
    ) -> Result<(usize, Option<ScrubPosition>)> {
        self.parts.scrub(from, bad)
    }

    fn free_bytes(&self) -> Result<u64> {
        self.parts.folder.free_bytes()
    }

    fn synced_commits(&self) -> u64 {
        self.synced_commits.load(Ordering::Acquire)
    }

    fn written_bytes(&self) -> watch::Receiver<u64> {
        self.written_bytes.clone()
    }

    fn close(&self) {
        // These fail only if the store is closed already, or a thread has panicked.
        let _ = self.parts.send(Request::Stop);
        self.threads.lock().drain(..).for_each(|thread| drop(thread.join()));
    }
}

fn record(item: fjall::Result<KvPair>) -> Result<(Bytes, Bytes)> {
    let (key, value) = item?;
    Ok((key.into(), value.into()))
}
