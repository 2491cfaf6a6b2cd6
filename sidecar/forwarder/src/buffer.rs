//! The durable queue of the batches that are waiting for the cluster.

use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use runnel_error::{Error, Result, blocking, error};
use runnel_model::StreamName;
use runnel_proto::BufferFigures;
use runnel_storage::{Changes, Durability, Records, Space, Store, codec};
use tokio::sync::{oneshot, watch};
use uuid::Uuid;

use crate::{
    producers::ProducerCache,
    records::{
        BUFFER_STATE, BufferState, Entry, NAMESPACE, ProducerState, Sent, Tally, WAITING, changes,
        key, payload_key, producer_key,
    },
};

/// What a batch counts for against the buffer's limit, on top of its rows.
pub(crate) const ENTRY_OVERHEAD_BYTES: u64 = 256;

/// A commit that has been submitted. The future ends when the commit is complete.
pub(crate) type PendingCommit = BoxFuture<'static, Result<()>>;

/// The queue, and the batches that have been set aside from it.
pub(crate) struct Buffer {
    pub(crate) store: Store,
    pub(crate) records: Records,
    /// The writer of the batches that are queued from this start on.
    pub(crate) writer: Uuid,
    limit_bytes: u64,
    /// Commits are submitted under this lock, so they reach the disk in the order of their
    /// versions. Nothing reads the store while holding it.
    submitted: Mutex<Submitted>,
    committed: watch::Sender<Committed>,
    /// Held for a whole resend or discard, so that two of them cannot take the same batch.
    pub(crate) set_aside_lock: tokio::sync::Mutex<()>,
}

/// The buffer as it will be once all submitted commits are complete.
struct Submitted {
    state: BufferState,
    producers: ProducerCache,
    is_closed: bool,
}

/// The state after the last complete commit, or the error that has stopped the store.
type Committed = Result<BufferState>;

/// A batch from an application.
pub(crate) struct NewBatch {
    pub(crate) writer: Uuid,
    pub(crate) sequence: u64,
    pub(crate) stream: StreamName,
    pub(crate) row_count: usize,
    pub(crate) rows: Bytes,
}

impl Buffer {
    /// Reads the buffer's state from the store. Blocks.
    pub(crate) fn open(store: Store, limit_bytes: u64) -> Result<Self> {
        let records = store.records(NAMESPACE, Space::Log);
        let mut state: BufferState = records.read(BUFFER_STATE)?.unwrap_or_default();
        state.next_sequence = state.next_sequence.max(1);
        let submitted = Submitted { state, producers: ProducerCache::default(), is_closed: false };
        Ok(Self {
            writer: store.env().new_uuid(),
            store,
            records,
            limit_bytes,
            submitted: Mutex::new(submitted),
            committed: watch::Sender::new(Ok(state)),
            set_aside_lock: Default::default(),
        })
    }

    /// Submits a batch to the end of the queue. A repeat is acknowledged, and not queued again.
    ///
    /// The store is read only if the writer is not cached, as for its first batch.
    pub(crate) async fn append(&self, batch: NewBatch) -> Result<PendingCommit> {
        // The cache's epoch before the store was read, and what the store had.
        let mut stored = None;
        loop {
            let epoch = {
                let mut submitted = self.submitted.lock();
                let epoch = submitted.producers.epoch();
                match (submitted.producers.get(batch.writer), stored) {
                    (Some(last), _) => {
                        return self.append_locked(&mut submitted, batch, Some(last));
                    }
                    (None, Some((read_in, last))) if read_in == epoch => {
                        return self.append_locked(&mut submitted, batch, last);
                    }
                    (None, _) => epoch,
                }
            };
            let records = self.records.clone();
            let key = producer_key(batch.writer);
            let read = move || Ok(records.read::<ProducerState>(&key)?);
            stored = Some((epoch, blocking(self.store.env(), read).await?));
        }
    }

    /// `last` is the state of the batch's writer, if it has one.
    fn append_locked(
        &self,
        submitted: &mut Submitted,
        NewBatch { writer, sequence, stream, row_count, rows }: NewBatch,
        last: Option<ProducerState>,
    ) -> Result<PendingCommit> {
        let committed_end = self.committed()?.next_sequence;
        if last.is_some_and(|last| sequence <= last.sequence) {
            // The first copy may not be durable yet, so the repeat waits for a sync too.
            return self.commit_locked(submitted, Durability::Synced, |_, _| Ok(()));
        }

        let size = Tally {
            batches: 1,
            rows: row_count as u64,
            bytes: rows.len() as u64 + ENTRY_OVERHEAD_BYTES,
        };
        self.check_capacity(submitted, size.bytes)?;
        let now_nanos = self.store.env().unix_nanos();
        let seen_nanos = runnel_model::request_writer::recorded_nanos(writer.as_bytes(), now_nanos);
        let producer = ProducerState { sequence, seen_nanos };
        let buffered_as = submitted.state.next_sequence;
        let entry = Entry {
            sequence: buffered_as,
            stream,
            received_nanos: now_nanos,
            size,
            may_be_stored: false,
            writer: Some(self.writer),
        };
        let done = self.commit_locked(submitted, Durability::Synced, |state, changes| {
            changes.write(producer_key(writer), &producer)?;
            enqueue(entry, rows, state, changes)
        })?;
        submitted.producers.insert(writer, producer, buffered_as, committed_end);
        Ok(done)
    }

    fn check_capacity(
        &self,
        Submitted { state, is_closed, .. }: &Submitted,
        bytes: u64,
    ) -> Result<()> {
        let limit = self.limit_bytes;
        let BufferState { waiting, set_aside, .. } = state;
        if *is_closed {
            Err(error!(Unavailable, "the forwarder is stopping"))
        } else if bytes > limit {
            Err(error!(
                Invalid,
                "a batch of {bytes} bytes cannot fit the forwarder's buffer of {limit}"
            ))
        } else if waiting.bytes + set_aside.bytes + bytes > limit {
            Err(error!(
                DiskFull,
                "the forwarder's buffer of {limit} bytes is full, with {} rows waiting and {} set aside; see `runnel buffer status`",
                waiting.rows,
                set_aside.rows
            ))
        } else {
            Ok(self.store.check_space()?)
        }
    }

    /// Refuses all new batches from now on.
    pub(crate) fn close(&self) {
        self.submitted.lock().is_closed = true;
    }

    pub(crate) fn committed(&self) -> Committed {
        self.committed.borrow().clone()
    }

    /// Waits until a batch with the sequence `from` or a later one is waiting.
    pub(crate) async fn until_waiting(&self, from: u64) -> Committed {
        self.until(|state| state.waiting.batches > 0 && state.last_sequence >= from).await
    }

    /// Waits until every batch that has been submitted is forwarded or set aside.
    pub(crate) async fn until_drained(&self) -> Committed {
        let end = self.submitted.lock().state.next_sequence;
        self.until(|state| state.next_sequence >= end && state.waiting.batches == 0).await
    }

    /// Waits for a committed state of which `condition` is true, or for the store to fail.
    pub(crate) async fn until(&self, condition: impl Fn(&BufferState) -> bool) -> Committed {
        let mut commits = self.committed.subscribe();
        let found =
            commits.wait_for(|committed| committed.as_ref().ok().is_none_or(&condition)).await;
        found.map_err(|cause| error!(Internal, "{cause}"))?.clone()
    }

    /// The waiting batches with a sequence from `from` to `last`. Blocks.
    pub(crate) fn waiting(
        &self,
        from: u64,
        last: u64,
    ) -> impl Iterator<Item = Result<Entry>> + use<> {
        let range = from.to_be_bytes().to_vec()..=last.max(from).to_be_bytes().to_vec();
        self.records.scan(WAITING, range).map(|record| Ok(codec::decode(&record?.1)?))
    }

    /// Reads a batch's rows. Blocks.
    pub(crate) fn rows(&self, entry: &Entry) -> Result<Bytes> {
        Ok(self.store.payload(NAMESPACE, &payload_key(entry.sequence))?)
    }

    /// Records that batches are about to be sent. They must not leave before this returns.
    ///
    /// The record dates them for the cluster's retry window, so an outage does not use that window
    /// up. It also tells whether a refused batch may have been stored by an earlier attempt. Its
    /// sync makes the batches themselves durable too.
    pub(crate) async fn record_sent(&self, sent: Sent) -> Result<()> {
        self.commit(Durability::Synced, |state, _| {
            state.sent = sent;
            Ok(())
        })
        .await
    }

    /// Removes batches that the cluster has acknowledged. This is not synced: if a crash undoes it,
    /// the cluster recognises them as repeats.
    pub(crate) async fn record_forwarded(&self, entries: &[Entry]) -> Result<()> {
        self.commit(Durability::Visible, |state, changes| {
            for entry in entries {
                dequeue(entry, state, changes);
                state.forwarded += entry.size;
            }
            Ok(())
        })
        .await
    }

    /// Commits the records that `change` writes, together with the state as `change` leaves it.
    pub(crate) async fn commit(
        &self,
        durability: Durability,
        change: impl FnOnce(&mut BufferState, &mut Changes) -> Result<()>,
    ) -> Result<()> {
        let done = self.commit_locked(&mut self.submitted.lock(), durability, change)?;
        done.await
    }

    fn commit_locked(
        &self,
        submitted: &mut Submitted,
        durability: Durability,
        change: impl FnOnce(&mut BufferState, &mut Changes) -> Result<()>,
    ) -> Result<PendingCommit> {
        let mut state = submitted.state;
        let mut changes = changes();
        change(&mut state, &mut changes)?;
        state.version += 1;
        changes.write(BUFFER_STATE, &state)?;
        let committed = self.committed.clone();
        let (done, outcome) = oneshot::channel();
        self.store.submit(changes, durability, move |result| {
            let result = result.map_err(Error::from);
            // A synced commit can complete after a later unsynced one, whose state must stay.
            committed.send_modify(|last| match (&*last, &result) {
                (Ok(last), Ok(())) if last.version > state.version => {}
                _ => *last = result.clone().map(|()| state),
            });
            let _ = done.send(result);
        })?;
        submitted.state = state;
        Ok(outcome
            .map(|outcome| outcome.unwrap_or_else(|_| Err(runnel_storage::Error::Stopped.into())))
            .boxed())
    }

    pub(crate) async fn figures(self: &Arc<Self>) -> Result<BufferFigures> {
        let state = self.committed()?;
        let buffer = self.clone();
        let read_oldest =
            move || buffer.waiting(state.head, state.last_sequence).next().transpose();
        let oldest = blocking(self.store.env(), read_oldest).await?;
        Ok(BufferFigures {
            waiting: Some(state.waiting.into()),
            set_aside: Some(state.set_aside.into()),
            forwarded: Some(state.forwarded.into()),
            limit_bytes: self.limit_bytes,
            oldest_nanos: oldest.map(|entry| entry.received_nanos),
            problem: None,
        })
    }

    /// Removes the states of those `writers` that have not appended since `cutoff_nanos`.
    ///
    /// It may remove none if the cache changes meanwhile, so the caller must check and call again.
    pub(crate) async fn forget(&self, writers: &[Uuid], cutoff_nanos: i64) -> Result<()> {
        let epoch = self.submitted.lock().producers.epoch();
        let records = self.records.clone();
        let writers = writers.to_vec();
        let read_expired = move || {
            let mut expired = Vec::new();
            for writer in writers {
                let stored = records.read::<ProducerState>(&producer_key(writer))?;
                expired
                    .extend(stored.filter(|last| last.seen_nanos < cutoff_nanos).map(|_| writer));
            }
            Ok(expired)
        };
        let mut expired = blocking(self.store.env(), read_expired).await?;
        let done = {
            let mut submitted = self.submitted.lock();
            if submitted.producers.epoch() != epoch {
                return Ok(());
            }
            let committed_end = self.committed()?.next_sequence;
            expired
                .retain(|writer| submitted.producers.expire(*writer, cutoff_nanos, committed_end));
            self.commit_locked(&mut submitted, Durability::Visible, |_, changes| {
                expired.into_iter().for_each(|writer| changes.remove(producer_key(writer)));
                Ok(())
            })?
        };
        done.await
    }
}

/// Adds a batch to the end of the queue, under the next sequence.
pub(crate) fn enqueue(
    entry: Entry,
    rows: Bytes,
    state: &mut BufferState,
    changes: &mut Changes,
) -> Result<()> {
    let entry = Entry { sequence: state.next_sequence, ..entry };
    state.last_sequence = entry.sequence;
    state.next_sequence = entry.sequence + 1;
    state.waiting += entry.size;
    changes.put_payload(payload_key(entry.sequence), rows);
    Ok(changes.write(key(WAITING, entry.sequence), &entry)?)
}

/// Removes a batch from the queue. It must be the first one.
pub(crate) fn dequeue(entry: &Entry, state: &mut BufferState, changes: &mut Changes) {
    state.head = entry.sequence + 1;
    state.waiting -= entry.size;
    changes.remove(key(WAITING, entry.sequence));
}
