//! The one thread that writes. fjall has no group commit, so this makes them: it writes all that
//! is waiting, from every group, and syncs once.

use std::{
    iter, mem,
    sync::{Arc, mpsc::Receiver},
};

use fjall::PersistMode;
use prometheus::Histogram;
use tokio::sync::watch;

use crate::{
    Changes, Disk, Durability, Error, Result, RetentionClass, Shelf, Space, codec,
    high_water::HighWater, memtables::Memtables, store::Keyspaces,
};

pub(crate) const COMMITS_KEY: &[u8] = b"commits";

/// A sync is not put off for more than this, so that its callers can prepare more meanwhile.
const GROUP_COMMIT_BYTES: usize = 4 << 20;

/// Those who wait for writes are woken each time that so much has been written.
const MILESTONE_BYTES: u64 = 64 << 20;

pub(crate) type Callback = Box<dyn FnOnce(Result<()>) + Send>;

pub(crate) enum Request {
    Write {
        changes: Changes,
        durability: Durability,
        done: Callback,
    },
    /// Ends a generation before it is full.
    Close {
        class: RetentionClass,
        done: Callback,
    },
    Stop,
}

pub(crate) struct Writer {
    pub(crate) keyspaces: Arc<Keyspaces>,
    pub(crate) memtables: Memtables,
    pub(crate) high_water: HighWater,
    pub(crate) commits: u64,
    pub(crate) written_bytes: watch::Sender<u64>,
    pub(crate) sync_seconds: Histogram,
    pub(crate) disk: Option<Arc<dyn Disk>>,
}

impl Writer {
    /// Runs until it is told to stop or the disk fails. After a failed write nothing is known of
    /// what the disk holds, so no later write may succeed.
    pub(crate) fn run(mut self, requests: &Receiver<Request>) {
        let mut waiting = Vec::new();
        if let Err(error) = self.serve(requests, &mut waiting) {
            tracing::error!(%error, "the store has stopped");
            waiting.into_iter().for_each(|done| done(Err(Error::Disk(error.to_string()))));
        }
    }

    fn serve(&mut self, requests: &Receiver<Request>, waiting: &mut Vec<Callback>) -> Result<()> {
        while let Ok(first) = requests.recv() {
            let mut bytes = 0;
            for request in iter::once(first).chain(requests.try_iter()) {
                let (changes, durability, done) = match request {
                    Request::Write { changes, durability, done } => (changes, durability, done),
                    Request::Close { class, done } => {
                        self.close_early(class, waiting)?;
                        done(Ok(()));
                        continue;
                    }
                    Request::Stop => return self.sync(waiting),
                };
                waiting.push(done);
                bytes += self.write(changes)?;
                if let Some(done) = waiting.pop_if(|_| durability == Durability::Visible) {
                    done(Ok(()));
                }
                if bytes >= GROUP_COMMIT_BYTES {
                    break;
                }
            }
            // fjall flushes without syncing its journal. After a power cut, one keyspace would then
            // be ahead of the others.
            let full = self.keyspaces.generations.full_classes();
            let will_flush = !full.is_empty() || self.memtables.is_over_budget();
            if will_flush || !waiting.is_empty() {
                self.sync(waiting)?;
            }
            if will_flush {
                for class in full {
                    self.keyspaces.generations.close(class, &mut self.memtables)?;
                }
                self.memtables.enforce_budget()?;
            }
        }
        Ok(())
    }

    /// The journals hold the generation's payloads too, and no more writes may come to push them out.
    fn close_early(&mut self, class: RetentionClass, waiting: &mut Vec<Callback>) -> Result<()> {
        self.sync(waiting)?;
        self.keyspaces.generations.close(class, &mut self.memtables)?;
        self.memtables.flush_all()
    }

    fn write(&mut self, changes: Changes) -> Result<usize> {
        let mut batch = self.keyspaces.database.batch().durability(None);
        let mut written = 0;
        let mut count = |keyspace: &_, bytes| {
            self.memtables.count(keyspace, bytes);
            written += bytes;
        };
        for (key, rows) in changes.payloads {
            let keyspace = self.keyspaces.generations.admit(changes.shelf, &key, rows.len())?;
            count(&keyspace, rows.len());
            batch.insert(&keyspace, key.to_bytes(changes.shelf), rows);
        }
        let keyspace = self.keyspaces.of(changes.space);
        for (key, value) in changes.records {
            let key = changes.shelf.key(changes.space, &key);
            count(keyspace, key.len() + value.as_ref().map_or(0, |value| value.len()));
            match value {
                Some(value) => batch.insert(keyspace, key, value),
                None => batch.remove(keyspace, key),
            }
        }
        batch.commit()?;
        self.written_bytes.send_if_modified(|total| {
            let before = mem::replace(total, *total + written as u64);
            before / MILESTONE_BYTES < *total / MILESTONE_BYTES
        });
        Ok(written)
    }

    fn sync(&mut self, waiting: &mut Vec<Callback>) -> Result<()> {
        self.commits += 1;
        let mut count = Changes::new(Shelf::STORE, Space::Log);
        count.put(COMMITS_KEY, codec::encode(&self.commits)?);
        self.write(count)?;
        self.sync_seconds
            .observe_closure_duration(|| self.keyspaces.database.persist(PersistMode::SyncData))?;
        self.disk.iter().try_for_each(|disk| disk.synced())?;
        self.high_water.raise(self.commits)?;
        waiting.drain(..).for_each(|done| done(Ok(())));
        Ok(())
    }
}
