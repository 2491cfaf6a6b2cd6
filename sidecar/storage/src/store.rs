use std::{
    path::Path,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use bytes::Bytes;
use fjall::{Database, Keyspace, PersistMode};
use tokio::sync::oneshot;

use crate::{
    Changes, Durability, Error, GroupId, PayloadKey, Records, Result, Space,
    folder::Folder,
    generations::Generations,
    high_water::HighWater,
    memtables::{self, Memtables},
    writer::{COMMITS_KEY, Request, Writer},
};

#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// For the active memtables. Those being flushed can take twice as much again.
    pub memtable_bytes: u64,
    pub cache_bytes: u64,
    /// The least size at which a generation closes, and so the unit in which space comes back.
    pub generation_bytes: u64,
    /// Free space that new rows may not take. A write that meets a full disk poisons fjall, and
    /// flushes, compactions, commits and deletions must all go on.
    pub reserve_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            memtable_bytes: 24 << 20,
            cache_bytes: 16 << 20,
            generation_bytes: 128 << 20,
            reserve_bytes: 256 << 20,
        }
    }
}

/// An open data folder. Cheap to clone; the folder closes when the last clone is dropped.
#[derive(Clone)]
pub struct Store(Arc<Open>);

struct Open {
    /// Unbounded here because every caller bounds the bytes that it has under way.
    requests: mpsc::Sender<Request>,
    writer: Option<JoinHandle<()>>,
    keyspaces: Arc<Keyspaces>,
    folder: Folder,
    reserve_bytes: u64,
}

pub(crate) struct Keyspaces {
    pub(crate) generations: Generations,
    log: Keyspace,
    state: Keyspace,
    pub(crate) database: Database,
}

impl Keyspaces {
    pub(crate) fn of(&self, space: Space) -> &Keyspace {
        match space {
            Space::Log => &self.log,
            Space::State => &self.state,
        }
    }
}

impl Store {
    pub fn open(path: &Path, options: Options) -> Result<Self> {
        let folder = Folder::open(path)?;
        let database = Database::builder(folder.database()?)
            .cache_size(options.cache_bytes)
            // fjall keeps the first worker for flushes only if there is a second for compactions.
            .worker_threads(2)
            .open()?;
        let keyspaces = Arc::new(Keyspaces {
            generations: Generations::open(database.clone(), options.generation_bytes)?,
            log: database.keyspace("log", memtables::keyspace_options)?,
            state: database.keyspace("state", memtables::keyspace_options)?,
            database: database.clone(),
        });

        let own = Records { keyspace: keyspaces.log.clone(), group: GroupId::STORE };
        let commits = own.read(COMMITS_KEY)?.unwrap_or(0);
        let high_water = HighWater::open(&folder.high_water(), commits)?;

        // What recovery read from the journal is outside the budget until it is flushed.
        let mut memtables = Memtables::new(database, options.memtable_bytes);
        let generations = keyspaces.generations.keyspaces();
        for keyspace in generations.iter().chain([&keyspaces.state, &keyspaces.log]) {
            memtables.flush(keyspace)?;
        }

        let writer = Writer { keyspaces: keyspaces.clone(), memtables, high_water, commits };
        let (requests, queue) = mpsc::channel();
        let writer =
            thread::Builder::new().name("writer".into()).spawn(move || writer.run(&queue))?;
        Ok(Self(Arc::new(Open {
            requests,
            writer: Some(writer),
            keyspaces,
            folder,
            reserve_bytes: options.reserve_bytes,
        })))
    }

    /// Queues `changes` behind all that was submitted before, and calls `done` on the writer thread.
    /// If the store stops first, `done` gets an error or is dropped.
    pub fn submit(
        &self,
        changes: Changes,
        durability: Durability,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let request = Request::Write { changes, durability, done: Box::new(done) };
        self.0.requests.send(request).map_err(|_| Error::Stopped)
    }

    pub async fn write(&self, changes: Changes, durability: Durability) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        self.submit(changes, durability, |result| drop(done.send(result)))?;
        outcome.await.map_err(|_| Error::Stopped)?
    }

    /// Callers ask before they add rows.
    pub fn check_room(&self) -> Result<()> {
        let Open { folder, reserve_bytes, .. } = &*self.0;
        match folder.free_bytes()? < *reserve_bytes {
            true => Err(Error::NearlyFull { reserve_bytes: *reserve_bytes }),
            false => Ok(()),
        }
    }

    pub fn records(&self, group: GroupId, space: Space) -> Records {
        Records { keyspace: self.0.keyspaces.of(space).clone(), group }
    }

    pub fn payload(&self, key: &PayloadKey) -> Result<Option<Bytes>> {
        self.0.keyspaces.generations.get(key)
    }

    /// Deletes the closed generations in which nothing `is_live`, and says how many there were.
    /// A payload that was once judged dead must never be live again. Blocks.
    pub fn reclaim(&self, is_live: impl Fn(&PayloadKey) -> bool) -> Result<usize> {
        let Keyspaces { generations, database, .. } = &*self.0.keyspaces;
        let dead = generations.dead(is_live)?;
        if !dead.is_empty() {
            // The changes that killed these payloads must not be lost in a crash that follows.
            database.persist(PersistMode::SyncData)?;
        }
        dead.iter().try_for_each(|generation| generations.delete(generation))?;
        Ok(dead.len())
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        // Both fail only if the writer has already ended, and it has then logged why.
        let _ = self.requests.send(Request::Stop);
        let _ = self.writer.take().map(JoinHandle::join);
    }
}
