use std::{
    collections::BTreeSet,
    io,
    ops::Bound,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use parking_lot::Mutex;
use prometheus::{Histogram, HistogramOpts};
use runnel_env::Env;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

use crate::{
    changes::{Changes, Durability},
    damage::{BadPayload, BadPayloads},
    database::engine::FjallEngine,
    engine::{Engine, Liveness, ScrubPosition},
    error::{Error, Result},
    folder::Folder,
    namespace::{Namespace, Side, Space},
    options::Options,
    payload::PayloadKey,
    records::Records,
    snapshot::{PayloadFilter, PayloadPin, RecordSnapshot},
};

const REMOVALS_PER_COMMIT: usize = 4_096;
/// The key of the [`ScrubState`], in the store's own namespace.
const SCRUB_KEY: &[u8] = b"scrub";
const SYNC_BUCKET_SECONDS: [f64; 12] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0];

/// The open database of a data folder. Cheap to clone. Dropping the last clone syncs and closes it.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    engine: Arc<dyn Engine>,
    folder: Arc<Folder>,
    env: Env,
    reserve_bytes: u64,
    sync_seconds: Histogram,
    bad_payloads: BadPayloads,
    scrub: Mutex<ScrubState>,
    /// What each [`RecordSnapshot`] refers to, for as long as it lives.
    pins: Mutex<Vec<Weak<PayloadPin>>>,
}

/// It is stored, so that a pass goes on after a restart.
#[derive(Clone, Default, Serialize, Deserialize)]
struct ScrubState {
    last_end_nanos: Option<i64>,
    /// `None` between passes.
    position: Option<ScrubPosition>,
}

impl Store {
    /// Opens or creates the folder's database, and starts the writer thread. Blocks.
    ///
    /// Fails with [`Error::Damaged`] if the database cannot be read, or has lost a synced commit.
    pub fn open(folder: Arc<Folder>, options: Options) -> Result<Self> {
        let syncs =
            HistogramOpts::new("runnel_sync_seconds", "How long syncs of the journal took.");
        let sync_seconds = Histogram::with_opts(syncs.buckets(SYNC_BUCKET_SECONDS.into()))
            .map_err(io::Error::other)?;
        let engine = match &options.engine {
            Some(stand_in) => stand_in.open(&folder)?,
            None => Arc::new(FjallEngine::open(folder.clone(), &options, sync_seconds.clone())?),
        };
        let store = Self(Arc::new(Inner {
            engine,
            bad_payloads: BadPayloads::new(folder.clone()),
            folder,
            env: options.env,
            reserve_bytes: options.reserve_bytes,
            sync_seconds,
            scrub: Mutex::default(),
            pins: Mutex::default(),
        }));
        *store.0.scrub.lock() =
            store.records(Namespace::STORE, Space::Log).read(SCRUB_KEY)?.unwrap_or_default();
        Ok(store)
    }

    /// Queues `changes` behind every earlier write, and returns at once.
    ///
    /// `done` runs on a thread of the store, so it must not block or own a clone of the store. If the
    /// store stops first, `done` is called with an error or is dropped.
    pub fn submit(
        &self,
        changes: Changes,
        durability: Durability,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        self.0.engine.submit(changes, durability, Box::new(done))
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
        let mut written_bytes = self.0.engine.written_bytes();
        written_bytes.mark_unchanged();
        written_bytes
    }

    /// The metric of how long the journal's syncs took.
    pub fn sync_seconds(&self) -> &Histogram {
        &self.0.sync_seconds
    }

    /// How many times the journal has been synced in the data folder's life. It falls only if the
    /// folder is replaced with an older copy.
    pub fn synced_commits(&self) -> u64 {
        self.0.engine.synced_commits()
    }

    /// A reader of one space of a namespace. Creating it reads nothing.
    pub fn records(&self, namespace: Namespace, space: Space) -> Records {
        Records { engine: self.0.engine.clone(), namespace, space, folder: self.0.folder.clone() }
    }

    /// Takes a snapshot of `records`. No write to them may be in flight, since the snapshot could
    /// see half of it. The payloads that `refers_to` accepts are not reclaimed while it lives.
    pub fn snapshot(&self, records: &Records, refers_to: PayloadFilter) -> RecordSnapshot {
        let pin = Arc::new(PayloadPin { namespace: records.namespace, refers_to });
        self.0.pins.lock().push(Arc::downgrade(&pin));
        RecordSnapshot { records: records.read_with(Engine::snapshot, &[], ..), _pin: pin }
    }

    /// The namespaces that have any record. Blocks.
    pub fn namespaces(&self) -> Result<BTreeSet<Namespace>> {
        let mut namespaces = BTreeSet::new();
        let start_of = |namespace: Namespace| Bytes::copy_from_slice(&namespace.prefix());
        let from =
            |next| (Bound::Included(start_of(next)), Bound::Excluded(start_of(Namespace::STORE)));
        for space in [Space::Log, Space::State(Side::default())] {
            let mut next = Namespace(0);
            while let Some(first) = self.0.engine.range(space, from(next)).next()
                && let Some(namespace) = Namespace::of_key(&first?.0)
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
        self.0.bad_payloads.note(namespace, key, self.0.engine.payload(namespace, key))
    }

    /// Reads a payload that is known to be live, so its absence counts as damage. Blocks.
    pub fn payload(&self, namespace: Namespace, key: &PayloadKey) -> Result<Bytes> {
        let missing = || Error::Damaged(format!("the rows at {key:?} are missing"));
        self.0.bad_payloads.note(
            namespace,
            key,
            self.find_payload(namespace, key)?.ok_or_else(missing),
        )
    }

    /// Frees dead payloads, and returns how many segments of them. Blocks.
    ///
    /// One call does a bounded amount of copying, so that the caller can soon come back with a newer
    /// `liveness`. Call it again until it returns 0.
    #[tracing::instrument(level = "debug", skip_all)]
    pub fn reclaim(&self, liveness: impl Fn(Namespace, &PayloadKey) -> Liveness) -> Result<usize> {
        // A snapshot that is taken later cannot refer to a payload that the caller has found dead.
        self.0.pins.lock().retain(|pin| pin.strong_count() > 0);
        let pins: Vec<_> = self.0.pins.lock().iter().filter_map(Weak::upgrade).collect();
        let liveness = |namespace, key: &PayloadKey| {
            let is_in_snapshot =
                || pins.iter().any(|pin| pin.namespace == namespace && (pin.refers_to)(key));
            match liveness(namespace, key) {
                Liveness::Dead if is_in_snapshot() => Liveness::Live,
                other => other,
            }
        };
        self.folder().record_damage(self.0.engine.reclaim(&liveness, &self.0.bad_payloads))
    }

    /// Gives back the space of old records and of the journal, which further writes would otherwise do
    /// in time. It writes 64 MB, so call it only once the store has fallen quiet. Blocks.
    #[tracing::instrument(level = "debug", skip_all)]
    pub fn tidy(&self) -> Result<()> {
        self.folder().record_damage(self.0.engine.tidy())
    }

    /// Describes the damage that has been found and not mended, if there is any.
    pub fn damage(&self) -> Option<String> {
        let bad_payload = || Some(self.0.bad_payloads.list.borrow().first()?.cause.clone());
        self.folder().damage().or_else(bad_payload)
    }

    /// The payloads that wait to be mended.
    pub fn bad_payloads(&self) -> watch::Receiver<Vec<BadPayload>> {
        self.0.bad_payloads.list.subscribe()
    }

    /// Replaces a bad payload with a sound copy. Its entry must be committed.
    pub async fn mend(&self, bad: &BadPayload, rows: Bytes) -> Result<()> {
        let mut changes = Changes::new(bad.namespace, Space::Log);
        changes.put_payload(bad.key, rows);
        self.write(changes, Durability::Synced).await?;
        self.forget_bad_payload(bad);
        Ok(())
    }

    /// Takes a payload that is no longer needed off the list.
    pub fn forget_bad_payload(&self, bad: &BadPayload) {
        self.0.bad_payloads.forget(bad);
    }

    /// Reads the next page of a pass over all the data, and returns the page's size. Damage is
    /// recorded as it is by any other read. Blocks.
    pub fn scrub_page(&self) -> Result<usize> {
        let ScrubState { last_end_nanos, position } = self.0.scrub.lock().clone();
        let (bytes, position) = self.0.engine.scrub(position, &self.0.bad_payloads)?;
        let last_end_nanos =
            if position.is_none() { Some(self.env().unix_nanos()) } else { last_end_nanos };
        let state = ScrubState { last_end_nanos, position };
        let mut changes = Changes::new(Namespace::STORE, Space::Log);
        changes.write(SCRUB_KEY, &state)?;
        *self.0.scrub.lock() = state;
        self.submit(changes, Durability::Visible, drop).map(|()| bytes)
    }

    /// When the last whole pass ended, in Unix nanoseconds.
    pub fn last_scrub_nanos(&self) -> Option<i64> {
        self.0.scrub.lock().last_end_nanos
    }

    /// Whether a pass has begun and not ended.
    pub fn is_scrubbing(&self) -> bool {
        self.0.scrub.lock().position.is_some()
    }

    pub(crate) fn engine(&self) -> &dyn Engine {
        &*self.0.engine
    }

    pub(crate) fn reserve_bytes(&self) -> u64 {
        self.0.reserve_bytes
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.engine.close();
    }
}
