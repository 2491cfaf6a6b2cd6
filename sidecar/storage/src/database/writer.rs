//! The only thread that writes to the database.
//!
//! fjall has no group commit, so this thread provides it: it writes all queued batches, from every
//! Raft group, and then syncs the journal once. A batch that need only be visible is acknowledged
//! without a sync. State changes are such batches: they share the journal with the Raft log, so a
//! crash loses only the latest of them, and those are applied again.
//!
//! The writer also starts every flush, and syncs the journal first, which fjall does not. Otherwise
//! a power cut could leave the flushed keyspace ahead of the others.

use std::{
    iter, mem,
    sync::{Arc, mpsc::Receiver},
};

use prometheus::Histogram;
use runnel_env::Env;
use tokio::sync::watch;

use crate::{
    changes::{Changes, Durability},
    database::{
        commit_counter::{COMMITS_KEY, CommitCounter},
        compaction::make_room,
        journal::Journal,
        keyspaces::Keyspaces,
        memtables::Memtables,
    },
    engine::Callback,
    error::{Error, Result},
    folder::Folder,
    namespace::{Namespace, Space},
    options::Disk,
    payload::RetentionClass,
};

/// A group commit takes no more batches once it has this many bytes. Its callers can then prepare
/// their next writes while the rest of the queue is written.
const GROUP_COMMIT_BYTES: usize = 4 << 20;

/// The receivers of `Store::written_bytes` are woken each time the total passes a multiple of this.
const NOTIFY_INTERVAL_BYTES: u64 = 64 << 20;

pub(crate) enum Request {
    Write {
        changes: Changes,
        durability: Durability,
        done: Callback,
    },
    /// Rolls a class's active segment before it is full, so that it can be reclaimed.
    Roll {
        class: RetentionClass,
        done: Callback,
    },
    Stop,
}

pub(crate) struct Writer {
    pub(crate) keyspaces: Arc<Keyspaces>,
    pub(crate) folder: Arc<Folder>,
    pub(crate) journal: Journal,
    pub(crate) memtables: Memtables,
    pub(crate) commit_counter: CommitCounter,
    /// The callbacks of the writes that the next sync completes.
    pub(crate) awaiting_sync: Vec<Callback>,
    pub(crate) written_bytes: watch::Sender<u64>,
    pub(crate) sync_seconds: Histogram,
    pub(crate) disk: Option<Arc<dyn Disk>>,
    pub(crate) env: Env,
}

impl Writer {
    /// Runs until it is told to stop or the disk fails. After a failed write or sync, what the disk
    /// holds is unknown, so no later write may succeed.
    pub(crate) fn run(mut self, requests: &Receiver<Request>) {
        if let Err(error) = self.serve(requests) {
            // Damage is recorded before anything learns of the failure, and makes the node exit.
            let error = self.keyspaces.explain(error);
            if let Error::Damaged(cause) = &error {
                self.folder.note_damage(cause);
            }
            tracing::error!(%error, "the store has stopped");
            for done in self.awaiting_sync.drain(..) {
                done(Err(Error::Disk(error.to_string())));
            }
        }
    }

    fn serve(&mut self, requests: &Receiver<Request>) -> Result<()> {
        while let Ok(first) = requests.recv() {
            let _span = tracing::debug_span!("group_commit").entered();
            let mut bytes = 0;
            for request in iter::once(first).chain(requests.try_iter()) {
                match request {
                    Request::Write { changes, durability, done } => {
                        // The callback is queued first, so that it gets the error of a failed
                        // write.
                        self.awaiting_sync.push(done);
                        bytes += self.write(changes)?;
                        let needs_no_sync = durability == Durability::Visible;
                        if let Some(done) = self.awaiting_sync.pop_if(|_| needs_no_sync) {
                            done(Ok(()));
                        }
                    }
                    Request::Roll { class, done } => {
                        self.roll_early(class)?;
                        done(Ok(()));
                    }
                    Request::Stop => return self.sync(),
                }
                if bytes >= GROUP_COMMIT_BYTES {
                    break;
                }
            }
            self.finish_group_commit()?;
        }
        Ok(())
    }

    /// Syncs if a write or a flush needs it, and starts the flushes that are due.
    fn finish_group_commit(&mut self) -> Result<()> {
        let full_classes = self.keyspaces.segments.full_classes();
        let will_flush = !full_classes.is_empty() || self.memtables.is_over_budget();
        if will_flush || !self.awaiting_sync.is_empty() {
            self.sync()?;
        }
        if will_flush {
            for class in full_classes {
                self.keyspaces.segments.roll(class, &mut self.memtables)?;
            }
            self.memtables.enforce_budget()?;
        }
        Ok(())
    }

    /// Rolls a segment, and flushes every keyspace. The journals hold the segment's payloads too,
    /// and on an idle node nothing else would let fjall delete them.
    fn roll_early(&mut self, class: RetentionClass) -> Result<()> {
        self.sync()?;
        self.keyspaces.segments.roll(class, &mut self.memtables)?;
        self.memtables.flush_all()
    }

    /// Commits one batch without a sync, and returns its size in bytes.
    #[tracing::instrument(level = "trace", skip_all, fields(replica = changes.namespace.0))]
    fn write(&mut self, changes: Changes) -> Result<usize> {
        let database = &self.keyspaces.database;
        let mut batch = database.batch().durability(None);
        let mut batch_bytes = 0;
        let mut count = |keyspace: &_, bytes| {
            self.memtables.count(keyspace, bytes);
            batch_bytes += bytes;
        };
        for (key, rows) in changes.payloads {
            let keyspace = self.keyspaces.segments.allocate(changes.namespace, &key, rows.len())?;
            make_room(database, &keyspace)?;
            count(&keyspace, rows.len());
            batch.insert(&keyspace, key.to_bytes(changes.namespace), rows);
        }
        let keyspace = self.keyspaces.of(changes.space);
        make_room(database, keyspace)?;
        for (key, value) in changes.records {
            let key = changes.namespace.key(changes.space, &key);
            count(keyspace, key.len() + value.as_ref().map_or(0, |value| value.len()));
            match value {
                Some(value) => batch.insert(keyspace, key, value),
                None => batch.remove(keyspace, key),
            }
        }
        batch.commit()?;
        self.written_bytes.send_if_modified(|total| {
            let before = mem::replace(total, *total + batch_bytes as u64);
            before / NOTIFY_INTERVAL_BYTES < *total / NOTIFY_INTERVAL_BYTES
        });
        Ok(batch_bytes)
    }

    /// Syncs the journal, and acknowledges the writes that were waiting for that.
    #[tracing::instrument(level = "debug", skip_all, fields(writes = self.awaiting_sync.len()))]
    fn sync(&mut self) -> Result<()> {
        let mut count = Changes::new(Namespace::STORE, Space::Log);
        count.write(COMMITS_KEY, &(self.commit_counter.commits() + 1))?;
        self.write(count)?;

        let started = self.env.now();
        let synced = self.journal.sync();
        self.sync_seconds.observe(self.env.elapsed(started).as_secs_f64());
        synced?;
        self.disk.iter().try_for_each(|disk| disk.synced())?;

        self.memtables.mark_synced();
        self.commit_counter.increment()?;
        self.awaiting_sync.drain(..).for_each(|done| done(Ok(())));
        Ok(())
    }
}
