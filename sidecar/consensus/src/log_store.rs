//! Writes a replica's Raft log.
//!
//! An entry is stored without the rows of its payloads. The rows are stored once, as payloads of
//! the store, where both the entry and the state machine's records can refer to them.

use std::{io, mem, ops::Range, sync::Arc};

use openraft::{
    LogIdOptionExt, LogState,
    storage::{IOFlushed, RaftLogStorage},
};
use parking_lot::Mutex;
use runnel_storage::{Changes, Durability, Result, Space, Store};

use crate::{
    invariants::Invariants,
    keys,
    log_reader::LogReader,
    replica_id::ReplicaId,
    tail::Tail,
    types::{Entry, LogId, Types, Vote, payloads_mut},
};

pub(crate) struct LogStore {
    replica: ReplicaId,
    store: Store,
    tail: Arc<Mutex<Tail>>,
    invariants: Invariants,
    pub(crate) reader: LogReader,
}

impl LogStore {
    pub(crate) fn new(
        store: Store,
        replica: ReplicaId,
        tail: Arc<Mutex<Tail>>,
        invariants: Invariants,
    ) -> Self {
        let reader = LogReader::new(store.clone(), replica, tail.clone());
        Self { replica, store, tail, invariants, reader }
    }

    fn changes(&self) -> Changes {
        Changes::new(self.replica.namespace(), Space::Log)
    }

    /// Waits until every entry that was appended is as durable as `durability` says.
    async fn wait_for_appends(&self, durability: Durability) -> Result<()> {
        self.store.write(self.changes(), durability).await
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.reader.blocking(|log| {
            Ok(LogState::<Types> {
                last_purged_log_id: log.last_purged()?,
                last_log_id: log.last_log_id()?,
            })
        });
        let state = state.await?;
        self.invariants.log_loaded(state.last_log_id.next_index());
        Ok(state)
    }

    async fn get_log_reader(&mut self) -> LogReader {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.invariants.saving_vote(vote.leader_id().term.0);
        let mut changes = self.changes();
        changes.write(keys::VOTE, vote)?;
        Ok(self.store.write(changes, Durability::Synced).await?)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut changes = self.changes();
        let mut end = None;
        for mut entry in entries {
            let index = entry.log_id.index;
            self.invariants.appending(index);
            self.tail.lock().push(entry.clone());
            for (slot, payload) in (0..).zip(payloads_mut(&mut entry)) {
                changes.put_payload(payload.key(index, slot), mem::take(&mut payload.rows));
            }
            changes.write(keys::entry(index), &entry)?;
            end = Some(index + 1);
        }
        let tail = self.tail.clone();
        Ok(self.store.submit(changes, Durability::Synced, move |result| {
            if let (Ok(()), Some(end)) = (&result, end) {
                tail.lock().stored_up_to(end);
            }
            flushed.io_completed(result.map_err(io::Error::from));
        })?)
    }

    #[tracing::instrument(level = "debug", skip_all, fields(replica = %self.replica, ?last))]
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let end = last.next_index();
        self.invariants.truncating_from(end);
        // An append that completed later would tell the tail that truncated entries are stored.
        self.wait_for_appends(Durability::Synced).await?;
        self.tail.lock().truncate_from(end);
        let changes = self.changes();
        let changes = self.reader.blocking(move |log| remove(log, end..u64::MAX, changes)).await?;
        Ok(self.store.write(changes, Durability::Visible).await?)
    }

    #[tracing::instrument(level = "debug", skip_all, fields(replica = %self.replica, %last))]
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let end = last.index + 1;
        self.invariants.purging_before(end);
        // The scan would miss an entry that is still in the writer's queue, and leave it for good.
        self.wait_for_appends(Durability::Visible).await?;
        self.tail.lock().purge_before(end);
        let mut changes = self.changes();
        changes.write(keys::PURGED, &last)?;
        let changes = self.reader.blocking(move |log| {
            // Starting where the previous purge ended skips its tombstones.
            let start = log.last_purged()?.next_index().min(last.index);
            remove(log, start..end, changes)
        });
        Ok(self.store.write(changes.await?, Durability::Visible).await?)
    }
}

/// Adds to `changes` the removal of every stored entry among `indexes`. Blocks.
fn remove(log: &LogReader, indexes: Range<u64>, mut changes: Changes) -> Result<Changes> {
    for entry in log.stored(indexes) {
        changes.remove(keys::entry(entry?.log_id.index));
    }
    Ok(changes)
}
