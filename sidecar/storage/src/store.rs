use std::{
    collections::BTreeSet,
    fmt::Debug,
    io,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use bytes::Bytes;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode, config::PartitioningPolicy};
use prometheus::{Histogram, HistogramOpts};
use tokio::sync::{oneshot, watch};

use crate::{
    Changes, Durability, Error, Folder, Frozen, PayloadKey, Records, Result, RetentionClass, Shelf,
    Space,
    generations::Generations,
    high_water::HighWater,
    memtables::{self, Memtables},
    writer::{COMMITS_KEY, Callback, Request, Writer},
};

const REMOVALS_PER_COMMIT: usize = 4_096;
const SYNC_BUCKET_SECONDS: [f64; 12] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0];

/// Lets a test play the disk: slow a sync down, fail it, or learn what a power cut would spare.
pub trait Disk: Debug + Send + Sync {
    /// Called after each sync of the journal, before anyone hears of it.
    fn synced(&self) -> io::Result<()>;
}

#[derive(Debug, Clone)]
pub struct Options {
    /// For the active memtables. Those being flushed can take twice as much again.
    pub memtable_bytes: u64,
    pub cache_bytes: u64,
    /// The least size at which a generation is full.
    pub generation_bytes: u64,
    /// Free space that new rows may not take. A write that meets a full disk poisons fjall, and
    /// flushes, compactions, commits and deletions must all go on.
    pub reserve_bytes: u64,
    pub disk: Option<Arc<dyn Disk>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            memtable_bytes: 16 << 20,
            cache_bytes: 16 << 20,
            generation_bytes: 128 << 20,
            reserve_bytes: 256 << 20,
            disk: None,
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
    folder: Arc<Folder>,
    reserve_bytes: u64,
    written_bytes: watch::Receiver<u64>,
    sync_seconds: Histogram,
    /// Each [`Frozen`] holds a clone.
    payload_users: Arc<()>,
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
            Space::State(_) => &self.state,
        }
    }
}

impl Store {
    pub fn open(folder: Arc<Folder>, options: Options) -> Result<Self> {
        let database = Database::builder(folder.database()?)
            .cache_size(options.cache_bytes)
            // fjall keeps the first worker for flushes, and that one spins on a compaction until another
            // is free to take it. The second may be busy with a flush, so there is a third.
            .worker_threads(3)
            .open()?;
        let keyspaces = Arc::new(Keyspaces {
            generations: Generations::open(database.clone(), options.generation_bytes)?,
            log: database.keyspace("log", memtables::keyspace_options)?,
            state: database.keyspace("state", state_options)?,
            database: database.clone(),
        });

        let own = Records {
            keyspace: keyspaces.log.clone(),
            shelf: Shelf::STORE,
            space: Space::Log,
            folder: folder.clone(),
        };
        let commits = own.read(COMMITS_KEY)?.unwrap_or(0);
        let high_water = HighWater::open(&folder.high_water(), commits)?;

        // What recovery read from the journal is outside the budget until it is flushed, and may
        // have been read from the page cache.
        database.persist(PersistMode::SyncData)?;
        let mut memtables = Memtables::new(database, options.memtable_bytes);
        let generations = keyspaces.generations.keyspaces();
        for keyspace in generations.iter().chain([&keyspaces.state, &keyspaces.log]) {
            memtables.flush(keyspace)?;
        }

        let (count_written, written_bytes) = watch::channel(0);
        let syncs =
            HistogramOpts::new("runnel_sync_seconds", "How long syncs of the journal took.");
        let sync_seconds = Histogram::with_opts(syncs.buckets(SYNC_BUCKET_SECONDS.into()))
            .map_err(io::Error::other)?;
        let writer = Writer {
            keyspaces: keyspaces.clone(),
            memtables,
            high_water,
            commits,
            written_bytes: count_written,
            sync_seconds: sync_seconds.clone(),
            disk: options.disk,
        };
        let (requests, queue) = mpsc::channel();
        let writer =
            thread::Builder::new().name("writer".into()).spawn(move || writer.run(&queue))?;
        Ok(Self(Arc::new(Open {
            requests,
            writer: Some(writer),
            keyspaces,
            folder,
            reserve_bytes: options.reserve_bytes,
            written_bytes,
            sync_seconds,
            payload_users: Arc::default(),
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

    pub fn folder(&self) -> &Folder {
        &self.0.folder
    }

    /// The bytes written since the store was opened. It tells of a change only every 64 MiB.
    pub fn written_bytes(&self) -> watch::Receiver<u64> {
        let mut written_bytes = self.0.written_bytes.clone();
        written_bytes.mark_unchanged();
        written_bytes
    }

    pub fn sync_seconds(&self) -> &Histogram {
        &self.0.sync_seconds
    }

    /// How many bytes of new rows the disk can take.
    pub fn room_bytes(&self) -> Result<u64> {
        Ok(self.0.folder.free_bytes()?.saturating_sub(self.0.reserve_bytes))
    }

    /// Callers ask before they accept rows.
    pub fn check_room(&self) -> Result<()> {
        self.check_free(self.0.reserve_bytes)
    }

    /// Rows that another node has accepted may take half of the reserve, since a log that cannot
    /// grow would also hold up the deletions that make room.
    pub fn check_room_for_copies(&self) -> Result<()> {
        self.check_free(self.0.reserve_bytes / 2)
    }

    pub fn records(&self, shelf: Shelf, space: Space) -> Records {
        let keyspace = self.0.keyspaces.of(space).clone();
        Records { keyspace, shelf, space, folder: self.0.folder.clone() }
    }

    /// No commit to `records` may be under way.
    pub fn freeze(&self, records: &Records) -> Frozen {
        Frozen::new(&self.0.keyspaces.database, records, self.0.payload_users.clone())
    }

    /// The shelves that have any record.
    pub fn shelves(&self) -> Result<BTreeSet<Shelf>> {
        let mut shelves = BTreeSet::new();
        for keyspace in [&self.0.keyspaces.log, &self.0.keyspaces.state] {
            let mut next = Shelf(0);
            while let Some(first) = keyspace.range(next.prefix()..Shelf::STORE.prefix()).next()
                && let Some(shelf) = Shelf::of_key(&first.key()?)
            {
                shelves.insert(shelf);
                next = Shelf(shelf.0 + 1);
            }
        }
        Ok(shelves)
    }

    /// Removes every record, some at a time.
    pub async fn clear(&self, shelf: Shelf, space: Space) -> Result<()> {
        let (records, mut from) = (self.records(shelf, space), Vec::new());
        loop {
            let mut changes = Changes::new(shelf, space);
            for record in records.scan(&[], from.clone()..).take(REMOVALS_PER_COMMIT) {
                from = record?.0.into();
                changes.remove(from.clone());
            }
            if changes.record_count() == 0 {
                return Ok(());
            }
            self.write(changes, Durability::Visible).await?;
        }
    }

    pub fn find_payload(&self, shelf: Shelf, key: &PayloadKey) -> Result<Option<Bytes>> {
        self.0.folder.noting(self.0.keyspaces.generations.get(shelf, key))
    }

    /// A payload that is known to be live.
    pub fn payload(&self, shelf: Shelf, key: &PayloadKey) -> Result<Bytes> {
        let missing = || Error::Damaged(format!("the rows at {key:?} are missing"));
        self.0.folder.noting(self.find_payload(shelf, key)?.ok_or_else(missing))
    }

    pub(crate) fn generations(&self) -> &Generations {
        &self.0.keyspaces.generations
    }

    pub(crate) fn close_generation(&self, class: RetentionClass, done: Callback) -> Result<()> {
        self.0.requests.send(Request::Close { class, done }).map_err(|_| Error::Stopped)
    }

    pub(crate) fn has_frozen(&self) -> bool {
        Arc::strong_count(&self.0.payload_users) > 1
    }

    pub(crate) fn reserve_bytes(&self) -> u64 {
        self.0.reserve_bytes
    }

    fn check_free(&self, reserve_bytes: u64) -> Result<()> {
        match self.0.folder.free_bytes()? < reserve_bytes {
            true => Err(Error::NearlyFull { reserve_bytes }),
            false => Ok(()),
        }
    }
}

/// The filters and indexes of large tables outgrow the cache. Left whole, as fjall leaves them on its
/// upper levels, a megabyte of one would be read again for each key.
fn state_options() -> KeyspaceCreateOptions {
    let below_the_first_level = || PartitioningPolicy::new([false, true]);
    memtables::keyspace_options()
        .filter_block_partitioning_policy(below_the_first_level())
        .index_block_partitioning_policy(below_the_first_level())
}

impl Drop for Open {
    fn drop(&mut self) {
        // Both fail only if the writer has already ended, and it has then logged why.
        let _ = self.requests.send(Request::Stop);
        let _ = self.writer.take().map(JoinHandle::join);
    }
}
