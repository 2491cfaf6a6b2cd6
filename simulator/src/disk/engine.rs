//! The storage engine of a simulated process.

use std::{collections::BTreeSet, fmt, fs, iter, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use runnel_storage::{
    BadPayloads, Callback, Changes, Durability, Engine, Error, Folder, KeyBounds, Liveness,
    Namespace, OpenEngine, PayloadKey, RecordIter, Result, ScrubPosition, Space,
};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};

use crate::disk::image::{Image, PayloadId, payload_id};

pub(super) const ROOMY_BYTES: u64 = 10 << 30;

/// A disk, which outlasts the processes that open it. Clones share it.
#[derive(Clone)]
pub(super) struct Disk(pub(super) Arc<Mutex<DiskState>>);

pub(super) struct DiskState {
    pub(super) visible: Image,
    pub(super) synced: Image,
    /// The image after each write since the last sync.
    pub(super) unsynced: Vec<Image>,
    /// The payloads that fail their checksums.
    pub(super) rotten: BTreeSet<PayloadId>,
    pub(super) free_bytes: u64,
    /// Whether syncs fail, until the next process opens it.
    pub(super) is_broken: bool,
    pub(super) random: SmallRng,
}

impl DiskState {
    fn sync(&mut self) -> Result<()> {
        let image = self.begin_sync();
        self.end_sync(image)
    }

    /// Returns what the sync is to make durable.
    fn begin_sync(&mut self) -> Image {
        self.visible.commits += 1;
        self.visible.clone()
    }

    fn end_sync(&mut self, image: Image) -> Result<()> {
        if self.is_broken {
            return Err(failed_sync());
        }
        if image.commits > self.synced.commits {
            self.unsynced.retain(|later| later.commits >= image.commits);
            self.synced = image;
        }
        Ok(())
    }

    /// Keeps some first part of the writes that were not synced.
    pub(super) fn lose_unsynced(&mut self) {
        let kept = self.random.random_range(0..=self.unsynced.len());
        let kept = if self.random.random() { 0 } else { kept };
        let last_kept = self.unsynced.drain(..).take(kept).next_back();
        self.restore(last_kept.unwrap_or_else(|| self.synced.clone()));
    }

    pub(super) fn restore(&mut self, image: Image) {
        self.visible = image.clone();
        self.synced = image;
        self.unsynced.clear();
    }
}

impl Disk {
    pub(super) fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(DiskState {
            visible: Image::default(),
            synced: Image::default(),
            unsynced: Vec::new(),
            rotten: BTreeSet::new(),
            free_bytes: ROOMY_BYTES,
            is_broken: false,
            random: SmallRng::seed_from_u64(seed),
        })))
    }

    /// Like the real writer thread, this goes on committing while earlier writes are synced.
    async fn write(
        self,
        mut queue: mpsc::UnboundedReceiver<Write>,
        written_bytes: watch::Sender<u64>,
    ) {
        let (to_sync, mut sync_queue) = mpsc::unbounded_channel();
        let commit_all = async {
            while let Some((changes, durability, done)) = queue.recv().await {
                let bytes = self.commit(changes) as u64;
                written_bytes.send_if_modified(|total| {
                    *total += bytes;
                    false
                });
                match durability {
                    Durability::Visible => done(Ok(())),
                    Durability::Synced => drop(to_sync.send(done)),
                }
            }
        };
        let failed = tokio::select! {
            biased;
            () = commit_all => return,
            failed = self.sync_until_failure(&mut sync_queue) => failed,
        };
        let waiting = iter::from_fn(|| sync_queue.try_recv().ok());
        failed.into_iter().chain(waiting).for_each(|done| done(Err(failed_sync())));
        while let Some((_, _, done)) = queue.recv().await {
            done(Err(failed_sync()));
        }
    }

    /// Syncs once for all the writes that are waiting. Returns the callbacks of the sync that failed.
    async fn sync_until_failure(
        &self,
        queue: &mut mpsc::UnboundedReceiver<Callback>,
    ) -> Vec<Callback> {
        let mut callbacks = Vec::new();
        while queue.recv_many(&mut callbacks, usize::MAX).await > 0 {
            let image = self.0.lock().begin_sync();
            sleep(self.sync_time()).await;
            if self.0.lock().end_sync(image).is_err() {
                break;
            }
            callbacks.drain(..).for_each(|done| done(Ok(())));
        }
        callbacks
    }

    fn commit(&self, changes: Changes) -> usize {
        let state = &mut *self.0.lock();
        for (key, _) in &changes.payloads {
            state.rotten.remove(&payload_id(changes.namespace, key));
        }
        let bytes = state.visible.apply(changes);
        state.unsynced.push(state.visible.clone());
        bytes
    }

    /// Mostly short, and now and then longer than many round trips.
    fn sync_time(&self) -> Duration {
        let random = &mut self.0.lock().random;
        let longest_millis = if random.random_ratio(1, 20) { 300 } else { 15 };
        Duration::from_millis(random.random_range(1..longest_millis))
    }
}

fn failed_sync() -> Error {
    Error::Disk("the sync has failed".into())
}

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Disk")
    }
}

impl OpenEngine for Disk {
    fn open(&self, folder: &Folder) -> Result<Arc<dyn Engine>> {
        let mut state = self.0.lock();
        if !folder.has_data()? {
            state.restore(Image::default());
            state.rotten.clear();
            fs::create_dir(folder.database_path())?;
        }
        state.is_broken = false;
        let (queue, queued) = mpsc::unbounded_channel();
        let (written_bytes_sender, written_bytes) = watch::channel(0);
        tokio::spawn(self.clone().write(queued, written_bytes_sender));
        Ok(Arc::new(ModelEngine {
            disk: self.clone(),
            queue: Mutex::new(Some(queue)),
            written_bytes,
        }))
    }
}

type Write = (Changes, Durability, Callback);

struct ModelEngine {
    disk: Disk,
    /// `None` once it is closed.
    queue: Mutex<Option<mpsc::UnboundedSender<Write>>>,
    written_bytes: watch::Receiver<u64>,
}

impl Engine for ModelEngine {
    fn submit(&self, changes: Changes, durability: Durability, done: Callback) -> Result<()> {
        let queue = self.queue.lock().clone().ok_or(Error::Stopped)?;
        queue.send((changes, durability, done)).map_err(|_| Error::Stopped)
    }

    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.disk.0.lock().visible.records(space).get(key).cloned())
    }

    fn range(&self, space: Space, keys: KeyBounds) -> RecordIter {
        self.disk.0.lock().visible.range(space, keys)
    }

    fn snapshot(&self, space: Space, keys: KeyBounds) -> RecordIter {
        self.range(space, keys)
    }

    fn payload(&self, namespace: Namespace, key: &PayloadKey) -> Result<Option<Bytes>> {
        let state = self.disk.0.lock();
        let id = payload_id(namespace, key);
        match state.rotten.contains(&id) {
            true => Err(Error::Damaged("a checksum does not match".into())),
            false => Ok(state.visible.payloads.get(&id).map(|(_, rows)| rows.clone())),
        }
    }

    /// It frees every dead payload at once, so a payload that is wrongly called dead is always missed.
    fn reclaim(
        &self,
        liveness: &dyn Fn(Namespace, &PayloadKey) -> Liveness,
        _: &BadPayloads,
    ) -> Result<usize> {
        let payloads = self.disk.0.lock().visible.payloads.clone();
        let dead = payloads.iter().filter(|(id, (key, _))| liveness(id.0, key) == Liveness::Dead);
        let dead: Vec<_> = dead.map(|(id, _)| id).collect();
        let mut state = self.disk.0.lock();
        if dead.is_empty() || state.is_broken {
            return Ok(0);
        }
        for id in dead {
            state.visible.payloads.remove(id);
            state.rotten.remove(id);
        }
        state.sync().map(|()| 1)
    }

    /// It has no files of its own.
    fn tidy(&self) -> Result<()> {
        Ok(())
    }

    fn scrub(
        &self,
        _: Option<ScrubPosition>,
        bad: &BadPayloads,
    ) -> Result<(usize, Option<ScrubPosition>)> {
        let state = self.disk.0.lock();
        let rotten =
            state.rotten.iter().filter_map(|id| Some((id.0, state.visible.payloads.get(id)?.0)));
        let rotten: Vec<_> = rotten.collect();
        drop(state);
        for (namespace, key) in rotten {
            let _ = bad.note(namespace, &key, self.payload(namespace, &key));
        }
        Ok((0, None))
    }

    fn free_bytes(&self) -> Result<u64> {
        Ok(self.disk.0.lock().free_bytes)
    }

    fn synced_commits(&self) -> u64 {
        self.disk.0.lock().synced.commits
    }

    fn written_bytes(&self) -> watch::Receiver<u64> {
        self.written_bytes.clone()
    }

    /// What is still queued is lost, as if the process had ended a moment sooner.
    fn close(&self) {
        self.queue.lock().take();
        let _ = self.disk.0.lock().sync();
    }
}
