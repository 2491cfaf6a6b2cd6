use std::{io, mem, sync::Arc};

use futures::{Stream, TryStreamExt};
use openraft::{
    EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, StoredMembership,
    storage::{ApplyResponder, EntryResponder, RaftStateMachine},
    type_config::alias::StoredMembershipOf,
};
use parking_lot::Mutex;
use runnel_storage::{Changes, Durability, Records, Result, Shelf, Side, Space, Store};
use tokio::sync::watch;

use crate::{
    Applied, Applying, Export, Import, LogId, SeatId, Snapshot, Types, Verdict, machine::Driver,
    snapshot::Contents, tail::Tail,
};

/// In the state.
pub(crate) const APPLIED: &[u8] = &[0];
/// In the log: the side whose state is in use.
const SIDE: &[u8] = b"s";
/// A long run of entries is stored in parts of about this many changes.
const RECORDS_PER_COMMIT: usize = 16_384;

/// What a state machine lets others see.
pub(crate) struct Shown {
    side: Mutex<Side>,
    pub(crate) applied_end: watch::Sender<u64>,
}

impl Shown {
    pub(crate) fn side(&self) -> Side {
        *self.side.lock()
    }
}

/// Applies entries to a machine and stores what changes, without a sync of its own: the changes
/// share a journal with the log, and any that a crash loses are applied again.
pub(crate) struct StateMachine {
    seat: SeatId,
    store: Store,
    tail: Arc<Mutex<Tail>>,
    driver: Box<dyn Driver>,
    applied: Applied,
    pub(crate) shown: Arc<Shown>,
}

impl StateMachine {
    pub(crate) fn open(
        store: Store,
        seat: SeatId,
        tail: Arc<Mutex<Tail>>,
        driver: Box<dyn Driver>,
    ) -> Result<Self> {
        let shown = Arc::new(Shown { side: Mutex::default(), applied_end: watch::Sender::new(0) });
        let mut machine = Self { seat, store, tail, driver, applied: Applied::default(), shown };
        machine.load().map(|()| machine)
    }

    fn load(&mut self) -> Result<()> {
        let side = self.store.records(self.seat.shelf(), Space::Log).read(SIDE)?;
        *self.shown.side.lock() = side.unwrap_or_default();
        let records = self.records();
        self.applied = records.read(APPLIED)?.unwrap_or_default();
        self.driver.load(&records)?;
        self.publish();
        Ok(())
    }

    fn records(&self) -> Records {
        self.store.records(self.seat.shelf(), Space::State(self.shown.side()))
    }

    fn changes(&self) -> Changes {
        Changes::new(self.seat.shelf(), Space::State(self.shown.side()))
    }

    fn publish(&mut self) {
        let end = self.applied.last_log_id.next_index();
        self.driver.publish();
        self.shown.applied_end.send_replace(end);
        self.tail.lock().applied_up_to(end);
    }

    /// In this order, readers find every record that a state refers to, and a proposer finds its
    /// own command in the state.
    async fn commit(
        &mut self,
        mut changes: Changes,
        answers: Vec<(ApplyResponder<Types>, Verdict)>,
    ) -> Result<()> {
        changes.write(APPLIED, &self.applied)?;
        self.store.write(changes, Durability::Visible).await?;
        self.publish();
        answers.into_iter().for_each(|(responder, verdict)| responder.send(verdict));
        Ok(())
    }
}

/// Switches a shelf to the state on `side`, in one step.
pub(crate) async fn put_into_use(
    store: &Store,
    shelf: Shelf,
    side: Side,
    applied: &Applied,
) -> Result<()> {
    let (mut state, mut log) =
        (Changes::new(shelf, Space::State(side)), Changes::new(shelf, Space::Log));
    state.write(APPLIED, applied)?;
    log.write(SIDE, &side)?;
    store.write(state, Durability::Visible).await?;
    store.write(log, Durability::Synced).await
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Contents;
    type SnapshotBuilder = Checkpoint;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (committed, mut changes, mut answers) = (self.records(), self.changes(), Vec::new());
        while let Some((entry, responder)) = entries.try_next().await? {
            let verdict = match entry.payload {
                EntryPayload::Blank => Verdict::Applied,
                EntryPayload::Membership(members) => {
                    self.applied.last_membership =
                        StoredMembership::new(Some(entry.log_id), members);
                    Verdict::Applied
                }
                EntryPayload::Normal(proposal) => {
                    let (entry, changes) = (entry.log_id.index, &mut changes);
                    let mut applying = Applying { entry, changes, committed: &committed };
                    self.driver.apply(&proposal.command, &mut applying)?
                }
            };
            self.applied.last_log_id = Some(entry.log_id);
            answers.extend(responder.map(|responder| (responder, verdict)));
            if changes.record_count() >= RECORDS_PER_COMMIT {
                let part = mem::replace(&mut changes, self.changes());
                self.commit(part, mem::take(&mut answers)).await?;
            }
        }
        Ok(self.commit(changes, answers).await?)
    }

    async fn get_snapshot_builder(&mut self) -> Checkpoint {
        Checkpoint(self.applied.clone())
    }

    async fn install_snapshot(&mut self, applied: &Applied, contents: Contents) -> io::Result<()> {
        let in_use = self.shown.side();
        // Only openraft's storage suite hands one state machine's snapshot straight to another.
        if let Contents::Outgoing(export) = contents {
            let copy = async {
                let import = Import::beside(&self.store, self.seat, in_use).await?;
                while let Some(page) = export.next_page().await? {
                    import.add(page).await?;
                }
                Ok::<_, crate::Error>(())
            };
            copy.await.map_err(io::Error::other)?;
        }
        put_into_use(&self.store, self.seat.shelf(), in_use.other(), applied).await?;
        Ok(self.load()?)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.applied.last_log_id.map(|last| {
            let export = Export {
                store: self.store.clone(),
                shelf: self.seat.shelf(),
                records: Arc::new(Mutex::new(self.store.freeze(&self.records()))),
                find_payload: self.driver.payload_finder(),
                first_payload_entry: 0,
                applied_end: last.index + 1,
            };
            Snapshot { meta: self.applied.clone(), snapshot: Contents::Outgoing(export) }
        }))
    }
}

/// The state is always on disk, so building a snapshot only records how far the log may be purged.
pub(crate) struct Checkpoint(Applied);

impl RaftSnapshotBuilder<Types> for Checkpoint {
    type SnapshotData = Contents;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(Snapshot { meta: self.0.clone(), snapshot: Contents::InPlace })
    }
}
