//! The batches that are waiting for the cluster.

use std::collections::HashMap;

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::{Mutex, MutexGuard};
use runnel_model::{StreamName, time};
use runnel_proto::BufferFigures;
use runnel_storage::{Changes, Durability, Records, Space, Store, codec};
use tokio::sync::{oneshot, watch};
use uuid::Uuid;

use super::records::{
    Entry, LEDGER, Ledger, MARKS, Mark, SHELF, Sent, Tally, WAITING, changes, key, payload_key,
};
use crate::{
    Error,
    error::{Result, error},
};

/// What a batch counts for beside its rows.
const ENTRY_BYTES: u64 = 256;

pub(super) type Done = BoxFuture<'static, Result<()>>;

pub(crate) struct Buffer {
    pub(super) store: Store,
    pub(super) records: Records,
    limit_bytes: u64,
    /// Commits are submitted under this lock, so the disk gets them in the order of their ledgers.
    state: Mutex<State>,
    committed: watch::Sender<Committed>,
    /// Whoever takes batches from those that are set aside holds this.
    pub(super) sorting: tokio::sync::Mutex<()>,
}

struct State {
    /// With the commits that are still under way.
    ledger: Ledger,
    /// Those that the records may not show yet, each with the sequence that its batch has here.
    marks: HashMap<Uuid, (Mark, u64)>,
    is_closed: bool,
}

/// The ledger of the last commit that is complete, or why there will be no other.
type Committed = Result<Ledger>;

/// A batch from an application.
pub(super) struct Arrival {
    pub(super) writer: Uuid,
    pub(super) sequence: u64,
    pub(super) stream: StreamName,
    pub(super) row_count: usize,
    pub(super) rows: Bytes,
}

impl Buffer {
    pub(super) fn open(store: Store, limit_bytes: u64) -> Result<Self> {
        let records = store.records(SHELF, Space::Log);
        let mut ledger: Ledger = records.read(LEDGER)?.unwrap_or_default();
        // A volume that was put back from a snapshot must not use sequences that the cluster has seen since.
        ledger.next_sequence =
            ledger.next_sequence.max((time::now() / 1_000).max(1).cast_unsigned());
        let state = Mutex::new(State { ledger, marks: HashMap::new(), is_closed: false });
        Ok(Self {
            store,
            records,
            limit_bytes,
            state,
            committed: watch::Sender::new(Ok(ledger)),
            sorting: Default::default(),
        })
    }

    /// Drops the marks that the records show by now.
    fn lock_with_pending_marks(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        let committed_end = self.committed()?.next_sequence;
        state.marks.retain(|_, (_, own_sequence)| *own_sequence >= committed_end);
        Ok(state)
    }

    /// A batch that it has already taken is not taken again.
    pub(super) fn append(
        &self,
        Arrival { writer, sequence, stream, row_count, rows }: Arrival,
    ) -> Result<Done> {
        let (mark_key, now_nanos) = ([MARKS, writer.as_bytes()].concat(), time::now());
        let mut state = self.lock_with_pending_marks()?;
        let mark = match state.marks.get(&writer) {
            Some((mark, _)) => Some(*mark),
            None => self.records.read(&mark_key)?,
        };
        if mark.is_some_and(|mark| sequence <= mark.sequence) {
            // Its first copy may not be durable yet.
            return self.commit_locked(&mut state, Durability::Synced, |_, _| Ok(()));
        }

        let size =
            Tally { batches: 1, rows: row_count as u64, bytes: rows.len() as u64 + ENTRY_BYTES };
        self.check_room(&state, size.bytes)?;
        let (mark, own_sequence) =
            (Mark { sequence, seen_nanos: now_nanos }, state.ledger.next_sequence);
        let entry = Entry {
            sequence: own_sequence,
            stream,
            received_nanos: now_nanos,
            size,
            may_be_stored: false,
        };
        let done = self.commit_locked(&mut state, Durability::Synced, |ledger, changes| {
            changes.write(mark_key, &mark)?;
            enqueue(entry, rows, ledger, changes)
        })?;
        state.marks.insert(writer, (mark, own_sequence));
        Ok(done)
    }

    fn check_room(&self, State { ledger, is_closed, .. }: &State, bytes: u64) -> Result<()> {
        let (limit, Ledger { waiting, set_aside, .. }) = (self.limit_bytes, ledger);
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
            Ok(self.store.check_room()?)
        }
    }

    /// Takes no more batches.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
    }

    pub(super) fn committed(&self) -> Committed {
        self.committed.borrow().clone()
    }

    /// Ends once a batch is waiting that has this sequence or a later one, and gives the ledger then.
    pub(super) async fn until_waiting(&self, from: u64) -> Committed {
        self.until(|ledger| ledger.waiting.batches > 0 && ledger.last_sequence >= from).await
    }

    pub(super) async fn until_drained(&self) -> Committed {
        let end = self.state.lock().ledger.next_sequence;
        self.until(|ledger| ledger.next_sequence >= end && ledger.waiting.batches == 0).await
    }

    pub(super) async fn until(&self, holds: impl Fn(&Ledger) -> bool) -> Committed {
        let mut commits = self.committed.subscribe();
        let found = commits.wait_for(|it| it.as_ref().ok().is_none_or(&holds)).await;
        found.map_err(|cause| error!(Internal, "{cause}"))?.clone()
    }

    /// The waiting batches with a sequence from `from` to `last`. Blocks.
    pub(super) fn waiting(
        &self,
        from: u64,
        last: u64,
    ) -> impl Iterator<Item = Result<Entry>> + use<> {
        let range = from.to_be_bytes().to_vec()..=last.max(from).to_be_bytes().to_vec();
        self.records.scan(WAITING, range).map(|record| Ok(codec::decode(&record?.1)?))
    }

    pub(super) fn rows(&self, entry: &Entry) -> Result<Bytes> {
        Ok(self.store.payload(SHELF, &payload_key(entry.sequence))?)
    }

    /// Must be durable before the batches leave, and so makes them durable too.
    pub(super) async fn note_sent(&self, sent: Sent) -> Result<()> {
        self.commit(Durability::Synced, |ledger, _| {
            ledger.sent = sent;
            Ok(())
        })
        .await
    }

    /// If a crash undoes this, the cluster knows the batches when they come again.
    pub(super) async fn note_forwarded(&self, entries: &[Entry]) -> Result<()> {
        self.commit(Durability::Visible, |ledger, changes| {
            for entry in entries {
                dequeue(entry, ledger, changes);
                ledger.forwarded += entry.size;
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn commit(
        &self,
        durability: Durability,
        change: impl FnOnce(&mut Ledger, &mut Changes) -> Result<()>,
    ) -> Result<()> {
        let done = self.commit_locked(&mut self.state.lock(), durability, change)?;
        done.await
    }

    fn commit_locked(
        &self,
        state: &mut State,
        durability: Durability,
        change: impl FnOnce(&mut Ledger, &mut Changes) -> Result<()>,
    ) -> Result<Done> {
        let (mut ledger, mut changes) = (state.ledger, changes());
        change(&mut ledger, &mut changes)?;
        ledger.version += 1;
        changes.write(LEDGER, &ledger)?;
        let (committed, (done, outcome)) = (self.committed.clone(), oneshot::channel());
        self.store.submit(changes, durability, move |result| {
            let result = result.map_err(Error::from);
            // One that waits for a sync is told after a later one that does not.
            committed.send_modify(|last| match (&*last, &result) {
                (Ok(last), Ok(())) if last.version > ledger.version => {}
                _ => *last = result.clone().map(|()| ledger),
            });
            let _ = done.send(result);
        })?;
        state.ledger = ledger;
        Ok(outcome
            .map(|outcome| outcome.unwrap_or_else(|_| Err(runnel_storage::Error::Stopped.into())))
            .boxed())
    }

    pub(super) fn figures(&self) -> Result<BufferFigures> {
        let ledger = self.committed()?;
        Ok(BufferFigures {
            waiting: Some(ledger.waiting.into()),
            set_aside: Some(ledger.set_aside.into()),
            forwarded: Some(ledger.forwarded.into()),
            limit_bytes: self.limit_bytes,
            oldest_nanos: self
                .waiting(ledger.head, ledger.last_sequence)
                .next()
                .transpose()?
                .map(|it| it.received_nanos),
            problem: None,
        })
    }

    /// Removes those of these writers' marks that are still `is_old`, now that none can be written.
    pub(super) async fn forget(
        &self,
        writers: &[Bytes],
        is_old: impl Fn(&[u8]) -> bool,
    ) -> Result<()> {
        let done = {
            let mut state = self.lock_with_pending_marks()?;
            let mut keys = Vec::new();
            for writer in writers
                .iter()
                .filter(|it| !state.marks.keys().any(|back| back.as_bytes() == &it[..]))
            {
                let key = [MARKS, writer].concat();
                keys.extend(
                    self.records.get(&key)?.is_some_and(|mark| is_old(&mark)).then_some(key),
                );
            }
            self.commit_locked(&mut state, Durability::Visible, |_, changes| {
                keys.into_iter().for_each(|key| changes.remove(key));
                Ok(())
            })?
        };
        done.await
    }
}

/// Gives the entry the next sequence.
pub(super) fn enqueue(
    entry: Entry,
    rows: Bytes,
    ledger: &mut Ledger,
    changes: &mut Changes,
) -> Result<()> {
    let entry = Entry { sequence: ledger.next_sequence, ..entry };
    (ledger.last_sequence, ledger.next_sequence) = (entry.sequence, entry.sequence + 1);
    ledger.waiting += entry.size;
    changes.put_payload(payload_key(entry.sequence), rows);
    Ok(changes.write(key(WAITING, entry.sequence), &entry)?)
}

/// The entry must be the first that is waiting.
pub(super) fn dequeue(entry: &Entry, ledger: &mut Ledger, changes: &mut Changes) {
    ledger.head = entry.sequence + 1;
    ledger.waiting -= entry.size;
    changes.remove(key(WAITING, entry.sequence));
}

#[cfg(test)]
mod tests {
    use runnel_storage::{Folder, Options};

    use super::*;

    #[tokio::test]
    async fn the_last_writer_can_be_forgotten() {
        let (folder, writer) = (tempfile::tempdir().unwrap(), Uuid::new_v4());
        let store = Store::open(Folder::open(folder.path()).unwrap(), Options::default()).unwrap();
        let buffer = Buffer::open(store, 1 << 20).unwrap();
        let (stream, rows) = ("db.rows".parse().unwrap(), Bytes::from_static(b"rows"));
        buffer
            .append(Arrival { writer, sequence: 1, stream, row_count: 1, rows })
            .unwrap()
            .await
            .unwrap();
        buffer.forget(&[Bytes::copy_from_slice(writer.as_bytes())], |_| true).await.unwrap();
        assert_eq!(buffer.records.scan(MARKS, ..).count(), 0);
    }
}
