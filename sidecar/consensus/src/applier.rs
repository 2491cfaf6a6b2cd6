//! Applies committed entries to a state machine, and stores what they change. This is what openraft
//! calls the state machine.
//!
//! The changes get no sync of their own. They share a journal with the log, and those that a crash
//! loses are applied again.
//!
//! ```text
//! async task ──► blocking thread ──► writer thread ──► async task
//! takes entries  applies them        commits changes   publishes the state, answers proposers
//! ```
//!
//! Most commands read a record, such as a producer's state, and it cannot be known beforehand
//! whether that read will reach the disk. So every batch is applied on a blocking thread. That
//! thread hands the changes straight to the writer, so a batch costs one extra thread switch and
//! not two.

use std::{collections::VecDeque, io, sync::Arc};

use futures::{Stream, StreamExt, TryStreamExt};
use openraft::{
    EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, StoredMembership,
    storage::{ApplyResponder, EntryResponder, RaftStateMachine},
    type_config::alias::StoredMembershipOf,
};
use parking_lot::Mutex;
use runnel_storage::{Changes, Durability, Records, Side, Space, Store};
use tokio::sync::{oneshot, watch};

use crate::{
    active_side,
    erased::{ErasedMachine, SharedMachine},
    error::{Result, unavailable},
    invariants::Invariants,
    keys,
    replica_id::ReplicaId,
    snapshot::{Export, Import, Snapshot, SnapshotData},
    state_machine::{ApplyContext, Outcome},
    tail::Tail,
    types::{AppliedState, Entry, LogId, Types, proposal},
};

/// No more entries are taken from the log once this many bytes of commands wait to be applied.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// A batch ends with the entry that brings its changed records to this number.
const MAX_BATCH_RECORDS: usize = 16_384;

/// The part of the applier's state that the rest of the replica reads.
#[derive(Default)]
pub(crate) struct ApplyProgress {
    active_side: Mutex<Side>,
    /// The number of entries that the published state has applied.
    pub(crate) applied_end: watch::Sender<u64>,
    /// Its only receiver is the applier's.
    running: watch::Sender<()>,
}

impl ApplyProgress {
    pub(crate) fn active_side(&self) -> Side {
        *self.active_side.lock()
    }

    /// Waits until the applier has done its last work, and is gone.
    pub(crate) async fn stopped(&self) {
        self.running.closed().await;
    }
}

pub(crate) struct Applier {
    replica: ReplicaId,
    store: Store,
    tail: Arc<Mutex<Tail>>,
    invariants: Invariants,
    machine: SharedMachine,
    applied: AppliedState,
    pub(crate) progress: Arc<ApplyProgress>,
    _running: watch::Receiver<()>,
}

impl Applier {
    pub(crate) async fn open(
        store: Store,
        replica: ReplicaId,
        tail: Arc<Mutex<Tail>>,
        invariants: Invariants,
        machine: SharedMachine,
    ) -> Result<Self> {
        let progress = Arc::<ApplyProgress>::default();
        let mut applier = Self {
            replica,
            store,
            tail,
            invariants,
            machine,
            applied: AppliedState::default(),
            _running: progress.running.subscribe(),
            progress,
        };
        applier.load().await?;
        Ok(applier)
    }

    /// Loads the state from the active side, and publishes it.
    async fn load(&mut self) -> Result<()> {
        let replica = self.replica;
        let store = self.store.clone();
        let machine = self.machine.clone();
        let progress = self.progress.clone();
        let applied = self.store.env().blocking(move || {
            let side = active_side::read(&store, replica)?;
            *progress.active_side.lock() = side;
            let records = store.records(replica.namespace(), Space::State(side));
            machine.lock().load(&records)?;
            records.read(keys::APPLIED)
        });
        self.applied = applied.await.map_err(unavailable)??.unwrap_or_default();
        self.publish();
        Ok(())
    }

    fn space(&self) -> Space {
        Space::State(self.progress.active_side())
    }

    fn records(&self) -> Records {
        self.store.records(self.replica.namespace(), self.space())
    }

    fn publish(&mut self) {
        let end = self.applied.last_log_id.next_index();
        self.invariants.applied_up_to(end);
        self.machine.lock().publish();
        self.progress.applied_end.send_replace(end);
        self.tail.lock().applied_up_to(end);
    }

    /// Applies and commits one batch from the front of `queue`, and returns the rest of the queue.
    #[tracing::instrument(
        name = "apply",
        level = "debug",
        skip_all,
        fields(replica = %self.replica, first_entry = self.applied.last_log_id.next_index())
    )]
    async fn apply_batch(&mut self, queue: Queue) -> io::Result<Queue> {
        let mut batch = Batch {
            queue,
            applied: self.applied.clone(),
            answers: Vec::new(),
            invariants: self.invariants.clone(),
        };
        let mut changes = Changes::new(self.replica.namespace(), self.space());
        let records = self.records();
        let store = self.store.clone();
        let machine = self.machine.clone();
        let (on_commit, committed) = oneshot::channel();
        let applied = self.store.env().blocking(move || {
            batch.apply(&mut *machine.lock(), &records, &mut changes)?;
            store.submit(changes, Durability::Visible, |result| drop(on_commit.send(result)))?;
            Ok::<_, runnel_storage::Error>(batch)
        });
        // The commit normally ends last, so waiting for it first wakes this task only once.
        let committed = committed.await.unwrap_or(Err(runnel_storage::Error::Stopped));
        let batch = applied.await.map_err(io::Error::other)??;
        committed?;

        // The order is commit, publish, answer. Readers then find every record that a published
        // state refers to, and a proposer finds its own command in the state.
        self.applied = batch.applied;
        self.publish();
        batch.answers.into_iter().for_each(|(responder, outcome)| responder.send(outcome));
        Ok(batch.queue)
    }
}

/// Committed entries that wait to be applied. One that was proposed here has a responder.
#[derive(Default)]
struct Queue {
    entries: VecDeque<EntryResponder<Types>>,
    bytes: usize,
}

impl Queue {
    fn push(&mut self, (entry, responder): EntryResponder<Types>) {
        self.bytes += Self::bytes_of(&entry);
        self.entries.push_back((entry, responder));
    }

    fn pop(&mut self) -> Option<EntryResponder<Types>> {
        self.entries.pop_front().inspect(|(entry, _)| self.bytes -= Self::bytes_of(entry))
    }

    /// Rows are not counted: an entry either shares them with the tail or was read without them.
    fn bytes_of(entry: &Entry) -> usize {
        size_of::<Entry>() + proposal(entry).map_or(0, |proposal| proposal.command.len())
    }
}

/// What is lent to the blocking thread for one batch.
struct Batch {
    queue: Queue,
    applied: AppliedState,
    answers: Vec<(ApplyResponder<Types>, Outcome)>,
    invariants: Invariants,
}

impl Batch {
    /// Applies entries until the queue is empty or `changes` is large enough. Blocks.
    fn apply(
        &mut self,
        machine: &mut dyn ErasedMachine,
        records: &Records,
        changes: &mut Changes,
    ) -> runnel_storage::Result<()> {
        while changes.record_count() < MAX_BATCH_RECORDS
            && let Some((entry, responder)) = self.queue.pop()
        {
            let index = entry.log_id.index;
            self.invariants.check_next_to_apply(index, self.applied.last_log_id.next_index())?;
            let outcome = match entry.payload {
                EntryPayload::Blank => Outcome::Applied,
                EntryPayload::Membership(members) => {
                    self.applied.last_membership =
                        StoredMembership::new(Some(entry.log_id), members);
                    Outcome::Applied
                }
                EntryPayload::Normal(proposal) => {
                    let mut context = ApplyContext::new(index, changes, records);
                    machine.apply(&proposal.command, &mut context)?
                }
            };
            record_term_end(self.applied.last_log_id, entry.log_id, changes)?;
            self.applied.last_log_id = Some(entry.log_id);
            self.answers.extend(responder.map(|responder| (responder, outcome)));
        }
        changes.write(keys::APPLIED, &self.applied)
    }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut entries = entries.fuse();
        let mut queue = Queue::default();
        loop {
            while queue.bytes < MAX_QUEUED_BYTES
                && let Some(entry) = entries.try_next().await?
            {
                queue.push(entry);
            }
            if queue.entries.is_empty() {
                return Ok(());
            }
            queue = self.apply_batch(queue).await?;
        }
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder(self.applied.clone())
    }

    #[tracing::instrument(skip_all, fields(replica = %self.replica))]
    async fn install_snapshot(
        &mut self,
        applied: &AppliedState,
        data: SnapshotData,
    ) -> io::Result<()> {
        let spare = self.progress.active_side().other();
        // A snapshot from a leader is already on the spare side. Only openraft's storage suite
        // passes one state machine's snapshot directly to another.
        if let SnapshotData::Outgoing(export) = data {
            let copy = async {
                let import = Import::into_side(&self.store, self.replica, spare).await?;
                while let Some(page) = export.next_page().await? {
                    import.add(page).await?;
                }
                Result::<()>::Ok(())
            };
            copy.await.map_err(io::Error::other)?;
        }
        active_side::switch(&self.store, self.replica, spare, applied).await?;
        self.load().await.map_err(io::Error::other)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let Some(last) = self.applied.last_log_id else { return Ok(None) };
        // openraft applies nothing while it waits for this call, so no commit is in flight.
        let store = self.store.clone();
        let records = self.records();
        let payloads = self.machine.lock().payload_filter(last.index + 1);
        let snapshot = self.store.env().blocking(move || store.snapshot(&records, payloads));
        let keeps_payload = self.machine.lock().payload_filter(last.index + 1).into();
        let export = Export {
            has_stable_pages: false,
            store: self.store.clone(),
            replica: self.replica,
            records: Arc::new(Mutex::new(snapshot.await.map_err(io::Error::other)?)),
            find_payload: self.machine.lock().payload_finder(),
            keeps_payload,
            first_payload_entry: 0,
            applied_end: last.index + 1,
        };
        Ok(Some(Snapshot { meta: self.applied.clone(), snapshot: SnapshotData::Outgoing(export) }))
    }
}

/// The state is always in the store, so building a snapshot copies nothing. It only tells openraft
/// how far the log may be purged.
pub(crate) struct SnapshotBuilder(AppliedState);

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(Snapshot { meta: self.0.clone(), snapshot: SnapshotData::InStore })
    }
}

/// Records where a term ended, if `next` begins another. A snapshot has no entries, so only these
/// records can tell which history it follows.
fn record_term_end(
    last: Option<LogId>,
    next: LogId,
    changes: &mut Changes,
) -> runnel_storage::Result<()> {
    match last.filter(|last| last.committed_leader_id() != next.committed_leader_id()) {
        Some(end) => changes.write([keys::TERM_ENDS, &end.index.to_be_bytes()].concat(), &end),
        None => Ok(()),
    }
}
