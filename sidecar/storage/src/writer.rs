//! The one thread that writes. fjall has no group commit, so this makes them: it writes all that
//! is waiting, from every group, and syncs once.

use std::{
    iter,
    sync::{Arc, mpsc::Receiver},
};

use fjall::PersistMode;

use crate::{
    Changes, Disk, Durability, Error, Result, Shelf, Space, codec, high_water::HighWater,
    memtables::Memtables, store::Keyspaces,
};

pub(crate) const COMMITS_KEY: &[u8] = b"commits";

/// A sync is not put off for more than this, so that its callers can prepare more meanwhile.
const GROUP_COMMIT_BYTES: usize = 4 << 20;

pub(crate) type Callback = Box<dyn FnOnce(Result<()>) + Send>;

pub(crate) enum Request {
    Write { changes: Changes, durability: Durability, done: Callback },
    Stop,
}

pub(crate) struct Writer {
    pub(crate) keyspaces: Arc<Keyspaces>,
    pub(crate) memtables: Memtables,
    pub(crate) high_water: HighWater,
    pub(crate) commits: u64,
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
                let Request::Write { changes, durability, done } = request else {
                    return self.sync(waiting);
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
            let will_flush =
                self.keyspaces.generations.any_is_full() || self.memtables.is_over_budget();
            if will_flush || !waiting.is_empty() {
                self.sync(waiting)?;
            }
            if will_flush {
                self.keyspaces.generations.close_full(&mut self.memtables)?;
                self.memtables.enforce_budget()?;
            }
        }
        Ok(())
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
        Ok(written)
    }

    fn sync(&mut self, waiting: &mut Vec<Callback>) -> Result<()> {
        self.commits += 1;
        let mut count = Changes::new(Shelf::STORE, Space::Log);
        count.put(COMMITS_KEY, codec::encode(&self.commits)?);
        self.write(count)?;
        self.keyspaces.database.persist(PersistMode::SyncData)?;
        self.disk.iter().try_for_each(|disk| disk.synced())?;
        self.high_water.raise(self.commits)?;
        waiting.drain(..).for_each(|done| done(Ok(())));
        Ok(())
    }
}
