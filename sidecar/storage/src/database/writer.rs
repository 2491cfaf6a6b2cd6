//! The only thread that writes to the database.
//!
//! fjall has no group commit, so this thread provides it: it writes all queued batches, from every
//! Raft group, and has the [`Syncer`] sync them once. A batch that need only be visible is acknowledged
//! without a sync. State changes are such batches: they share the journal with the Raft log, so a
//! crash loses only the latest of them, and those are applied again.
//!
//! The writer also starts every flush, and syncs the journal first, which fjall does not. Otherwise
//! a power cut could leave the flushed keyspace ahead of the others.

use std::{
    iter, mem,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    changes::{Changes, Durability},
    database::{
        commit_counter::COMMITS_KEY,
        compaction::make_room,
        keyspaces::Keyspaces,
        memtables::Memtables,
        syncer::{GroupCommit, Syncer},
    },
    engine::Callback,
    error::{Error, Result},
    folder::Folder,
    namespace::{Namespace, Space},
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
    /// Starts to flush every memtable.
    Flush {
        done: Callback,
    },
    /// From the syncer, with the callbacks of the writes that it could not sync.
    SyncFailed(Error, Vec<Callback>),
    Stop,
}

pub(crate) struct Writer {
    keyspaces: Arc<Keyspaces>,
    folder: Arc<Folder>,
    memtables: Memtables,
    syncer: Arc<Mutex<Syncer>>,
    /// The syncer's queue.
    to_sync: Sender<GroupCommit>,
    /// The number of the last group commit that was to be synced.
    commits: u64,
    /// The callbacks of the writes that the next such commit completes.
    awaiting_sync: Vec<Callback>,
    written_bytes: watch::Sender<u64>,
}

impl Writer {
    /// Starts the threads of the writer and of its syncer. Returns the writer's queue too.
    pub(crate) fn start(
        keyspaces: Arc<Keyspaces>,
        folder: Arc<Folder>,
        memtables: Memtables,
        syncer: Syncer,
        written_bytes: watch::Sender<u64>,
    ) -> Result<(Sender<Request>, [JoinHandle<()>; 2])> {
        let (requests, queue) = mpsc::channel();
        let (to_sync, sync_queue) = mpsc::channel();
        let commits = syncer.commit_counter.commits();
        let syncer = Arc::new(Mutex::new(syncer));
        let writer = Self {
            keyspaces,
            folder,
            memtables,
            syncer: syncer.clone(),
            to_sync,
            commits,
            awaiting_sync: Vec::new(),
            written_bytes,
        };
        let failures = requests.clone();
        let fail =
            move |error, callbacks| drop(failures.send(Request::SyncFailed(error, callbacks)));
        let named = |name: &str| thread::Builder::new().name(name.into());
        let threads = [
            named("syncer").spawn(move || Syncer::run(&syncer, &sync_queue, fail))?,
            named("writer").spawn(move || writer.run(&queue))?,
        ];
        Ok((requests, threads))
    }

    /// Runs until it is told to stop. After a failed write or sync, what the disk holds is unknown, so
    /// every later write fails too.
    fn run(mut self, requests: &Receiver<Request>) {
        let served = self.serve(requests);
        let has_stopped = served.is_ok();
        let Err(error) = served.and_then(|()| self.sync()) else { return };
        // Damage is recorded before anything learns of the failure, and makes the node exit.
        let error = self.keyspaces.explain(error);
        if let Error::Damaged(cause) = &error {
            self.folder.note_damage(cause);
        }
        tracing::error!(%error, "the store has stopped");
        let fail = |done: Callback| done(Err(Error::Disk(error.to_string())));
        self.awaiting_sync.drain(..).for_each(fail);
        while !has_stopped && let Ok(request) = requests.recv() {
            match request {
                Request::Write { done, .. }
                | Request::Roll { done, .. }
                | Request::Flush { done } => fail(done),
                Request::SyncFailed(_, callbacks) => callbacks.into_iter().for_each(fail),
                Request::Stop => return,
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
                    Request::Flush { done } => {
                        self.sync()?;
                        self.memtables.flush_all()?;
                        done(Ok(()));
                    }
                    Request::SyncFailed(error, callbacks) => {
                        self.awaiting_sync.extend(callbacks);
                        return Err(error);
                    }
                    Request::Stop => return Ok(()),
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
        if will_flush {
            self.sync()?;
            for class in full_classes {
                self.keyspaces.segments.roll(class, &mut self.memtables)?;
            }
            self.memtables.enforce_budget()?;
        } else if !self.awaiting_sync.is_empty() {
            self.start_sync()?;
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

    /// Ends a group commit, whose writes the syncer is to acknowledge.
    fn start_sync(&mut self) -> Result<()> {
        self.commits += 1;
        let mut count = Changes::new(Namespace::STORE, Space::Log);
        count.write(COMMITS_KEY, &self.commits)?;
        self.write(count)?;
        let commit =
            GroupCommit { number: self.commits, callbacks: mem::take(&mut self.awaiting_sync) };
        self.to_sync.send(commit).map_err(|_| Error::Stopped)
    }

    /// Like [`Self::start_sync`], but waits until all that has been written is durable.
    fn sync(&mut self) -> Result<()> {
        self.start_sync()?;
        self.syncer.lock().sync_through(self.commits)?;
        self.memtables.mark_synced();
        Ok(())
    }
}
