use std::{
    collections::BTreeSet,
    io,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use bytes::Bytes;
use fjall::PersistMode;
use prometheus::{Histogram, HistogramOpts};
use runnel_env::Env;
use tokio::sync::{oneshot, watch};

use crate::{
    changes::{Changes, Durability},
    commit_counter::{COMMITS_KEY, CommitCounter},
    error::{Error, Result},
    folder::Folder,
    keyspaces::Keyspaces,
    memtables::Memtables,
    namespace::{Namespace, Space},
    options::Options,
    payload::{PayloadKey, RetentionClass},
    records::Records,
    segments::Segments,
    snapshot::RecordSnapshot,
    writer::{Callback, Request, Writer},
};

const REMOVALS_PER_COMMIT: usize = 4_096;
const SYNC_BUCKET_SECONDS: [f64; 12] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0];

/// The open database of a data folder. Cheap to clone. Dropping the last clone syncs and closes it.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    /// The writer's queue. It needs no bound, because every caller bounds its bytes in flight.
    requests: mpsc::Sender<Request>,
    writer: Option<JoinHandle<()>>,
    keyspaces: Arc<Keyspaces>,
    folder: Arc<Folder>,
    env: Env,
    reserve_bytes: u64,
    written_bytes: watch::Receiver<u64>,
    sync_seconds: Histogram,
    /// Counts the live [`RecordSnapshot`]s, each of which holds a clone.
    snapshot_token: Arc<()>,
}

impl Store {
    /// Opens or creates the folder's database, and starts the writer thread. Blocks.
    ///
    /// Fails with [`Error::Damaged`] if the database cannot be read, or has lost a synced commit.
    pub fn open(folder: Arc<Folder>, options: Options) -> Result<Self> {
        let keyspaces = Arc::new(Keyspaces::open(&folder.ensure_database()?, &options)?);
        let own_records = Records {
            keyspace: keyspaces.log.clone(),
            namespace: Namespace::STORE,
            space: Space::Log,
            folder: folder.clone(),
        };
        let recovered_commits = own_records.read(COMMITS_KEY)?.unwrap_or(0);
        let commit_counter = CommitCounter::open(&folder.commit_counter_path(), recovered_commits)?;

        // Recovery filled memtables that the budget does not count, so they are flushed. The
        // journal is synced first, because recovery may have read unsynced writes from the page
        // cache.
        keyspaces.database.persist(PersistMode::SyncData)?;
        let mut memtables = Memtables::new(keyspaces.database.clone(), options.memtable_bytes);
        let segments = keyspaces.segments.keyspaces();
        for keyspace in segments.iter().chain([&keyspaces.state, &keyspaces.log]) {
            memtables.flush(keyspace)?;
        }

        let (written_bytes_sender, written_bytes) = watch::channel(0);
        let syncs =
            HistogramOpts::new("runnel_sync_seconds", "How long syncs of the journal took.");
        let sync_seconds = Histogram::with_opts(syncs.buckets(SYNC_BUCKET_SECONDS.into()))
            .map_err(io::Error::other)?;
        let writer = Writer {
            keyspaces: keyspaces.clone(),
            memtables,
            commit_counter,
            awaiting_sync: Vec::new(),
            written_bytes: written_bytes_sender,
            sync_seconds: sync_seconds.clone(),
            disk: options.disk,
            env: options.env.clone(),
        };
        let (requests, queue) = mpsc::channel();
        let writer =
            thread::Builder::new().name("writer".into()).spawn(move || writer.run(&queue))?;
        Ok(Self(Arc::new(Inner {
            requests,
            writer: Some(writer),
            keyspaces,
            folder,
            env: options.env,
            reserve_bytes: options.reserve_bytes,
            written_bytes,
            sync_seconds,
            snapshot_token: Arc::default(),
        })))
    }

    /// Queues `changes` behind every earlier write, and returns at once.
    ///
    /// `done` runs on the writer thread, so it must not block or own a clone of the store. If the
    /// store stops first, `done` is called with an error or is dropped.
    pub fn submit(
        &self,
        changes: Changes,
        durability: Durability,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        self.send(Request::Write { changes, durability, done: Box::new(done) })
    }

    /// Submits `changes`, and waits until they are as durable as was asked. With no changes, it
    /// waits for all earlier writes.
    pub async fn write(&self, changes: Changes, durability: Durability) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        self.submit(changes, durability, |result| drop(done.send(result)))?;
        outcome.await.map_err(|_| Error::Stopped)?
    }

    /// The environment that the store was opened with.
    pub fn env(&self) -> &Env {
        &self.0.env
    }

    /// The data folder that the store is in.
    pub fn folder(&self) -> &Folder {
        &self.0.folder
    }

    /// The bytes written since the store was opened. The value is always current, but the receiver
    /// is woken only every 64 MiB.
    pub fn written_bytes(&self) -> watch::Receiver<u64> {
        let mut written_bytes = self.0.written_bytes.clone();
        written_bytes.mark_unchanged();
        written_bytes
    }

    /// The metric of how long the journal's syncs took.
    pub fn sync_seconds(&self) -> &Histogram {
        &self.0.sync_seconds
    }

    /// The disk's free space beyond the reserve, which is what new rows may take.
    pub fn available_bytes(&self) -> Result<u64> {
        Ok(self.0.folder.free_bytes()?.saturating_sub(self.0.reserve_bytes))
    }

    /// Fails with [`Error::NearlyFull`] if less than the reserve is free. Call it before accepting
    /// rows, since the store itself refuses no write.
    pub fn check_space(&self) -> Result<()> {
        self.check_free(self.0.reserve_bytes)
    }

    /// Like [`Self::check_space`], for rows that another node has already accepted. These may take
    /// half of the reserve, because a Raft log that cannot grow also blocks the deletions that
    /// would free space.
    pub fn check_space_for_replication(&self) -> Result<()> {
        self.check_free(self.0.reserve_bytes / 2)
    }

    /// A reader of one space of a namespace. Creating it reads nothing.
    pub fn records(&self, namespace: Namespace, space: Space) -> Records {
        let keyspace = self.0.keyspaces.of(space).clone();
        Records { keyspace, namespace, space, folder: self.0.folder.clone() }
    }

    /// Takes a snapshot of `records`. No write to them may be in flight, since the snapshot could
    /// see half of it.
    pub fn snapshot(&self, records: &Records) -> RecordSnapshot {
        RecordSnapshot::new(&self.0.keyspaces.database, records, self.0.snapshot_token.clone())
    }

    /// The namespaces that have any record. Blocks.
    pub fn namespaces(&self) -> Result<BTreeSet<Namespace>> {
        let mut namespaces = BTreeSet::new();
        for keyspace in [&self.0.keyspaces.log, &self.0.keyspaces.state] {
            let mut next = Namespace(0);
            while let Some(first) = keyspace.range(next.prefix()..Namespace::STORE.prefix()).next()
                && let Some(namespace) = Namespace::of_key(&first.key()?)
            {
                namespaces.insert(namespace);
                next = Namespace(namespace.0 + 1);
            }
        }
        Ok(namespaces)
    }

    /// Removes every record of a space. It takes several unsynced commits, so a crash can leave
    /// some of the records.
    pub async fn clear(&self, namespace: Namespace, space: Space) -> Result<()> {
        // Each scan starts at the last removed key, which skips the tombstones before it.
        let mut start = Vec::new();
        loop {
            let records = self.records(namespace, space);
            let keys = self.env().blocking(move || {
                let page = records.scan(&[], start..).take(REMOVALS_PER_COMMIT);
                page.map(|record| Ok(record?.0)).collect::<Result<Vec<_>>>()
            });
            let keys = keys.await.map_err(|_| Error::Stopped)??;
            let Some(last) = keys.last() else { return Ok(()) };
            start = last.to_vec();
            let mut changes = Changes::new(namespace, space);
            keys.into_iter().for_each(|key| changes.remove(key));
            self.write(changes, Durability::Visible).await?;
        }
    }

    /// Reads a payload that may not exist. Blocks.
    pub fn find_payload(&self, namespace: Namespace, key: &PayloadKey) -> Result<Option<Bytes>> {
        self.0.folder.record_damage(self.segments().get(namespace, key))
    }

    /// Reads a payload that is known to be live, so its absence counts as damage. Blocks.
    pub fn payload(&self, namespace: Namespace, key: &PayloadKey) -> Result<Bytes> {
        let missing = || Error::Damaged(format!("the rows at {key:?} are missing"));
        self.0.folder.record_damage(self.find_payload(namespace, key)?.ok_or_else(missing))
    }

    pub(crate) fn segments(&self) -> &Segments {
        &self.0.keyspaces.segments
    }

    pub(crate) fn roll_segment(&self, class: RetentionClass, done: Callback) -> Result<()> {
        self.send(Request::Roll { class, done })
    }

    pub(crate) fn has_snapshots(&self) -> bool {
        Arc::strong_count(&self.0.snapshot_token) > 1
    }

    pub(crate) fn reserve_bytes(&self) -> u64 {
        self.0.reserve_bytes
    }

    fn send(&self, request: Request) -> Result<()> {
        self.0.requests.send(request).map_err(|_| Error::Stopped)
    }

    fn check_free(&self, reserve_bytes: u64) -> Result<()> {
        match self.0.folder.free_bytes()? < reserve_bytes {
            true => Err(Error::NearlyFull { reserve_bytes }),
            false => Ok(()),
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // Both fail only if the writer has already ended, and it has then logged why.
        let _ = self.requests.send(Request::Stop);
        let _ = self.writer.take().map(JoinHandle::join);
    }
}
