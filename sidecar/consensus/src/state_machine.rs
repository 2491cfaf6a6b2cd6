use std::{io, sync::Arc};

use futures::{Stream, TryStreamExt};
use openraft::{
    EntryPayload, RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias::{SnapshotMetaOf, StoredMembershipOf},
};
use parking_lot::Mutex;
use runnel_storage::{Changes, Durability, GroupId, Records, Result, Space, Store, codec};
use tokio::sync::watch;

use crate::{Applying, LogId, Machine, Snapshot, Types, Verdict, tail::Tail};

const APPLIED: &[u8] = &[0];

/// A [`Machine`] with its type erased.
pub(crate) trait Driver: Send + Sync {
    fn apply(&mut self, command: &[u8], applying: &mut Applying<'_>) -> Result<Verdict>;
    fn publish(&self);
}

pub(crate) struct Published<M> {
    pub(crate) machine: M,
    pub(crate) readers: watch::Sender<Arc<M>>,
}

impl<M: Machine> Driver for Published<M> {
    fn apply(&mut self, command: &[u8], applying: &mut Applying<'_>) -> Result<Verdict> {
        self.machine.apply(codec::decode(command)?, applying)
    }

    fn publish(&self) {
        self.readers.send_replace(Arc::new(self.machine.clone()));
    }
}

/// Applies entries to a machine and stores what changes, without a sync of its own: the changes
/// share a journal with the log, and any that a crash loses are applied again.
pub(crate) struct StateMachine {
    group: GroupId,
    records: Records,
    store: Store,
    tail: Arc<Mutex<Tail>>,
    driver: Box<dyn Driver>,
    applied: SnapshotMetaOf<Types>,
}

impl StateMachine {
    pub(crate) fn open(
        store: Store,
        group: GroupId,
        tail: Arc<Mutex<Tail>>,
        driver: Box<dyn Driver>,
    ) -> Result<Self> {
        let records = store.records(group, Space::State);
        let applied = records.read(APPLIED)?.unwrap_or_default();
        Ok(Self { group, records, store, tail, driver, applied })
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.applied.clone())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = ();
    type SnapshotBuilder = Checkpoint;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut changes = Changes::new(self.group, Space::State);
        let mut answers = Vec::new();
        let mut has_changed = false;
        while let Some((entry, responder)) = entries.try_next().await? {
            let verdict = match entry.payload {
                EntryPayload::Blank => Verdict::Applied,
                EntryPayload::Membership(members) => {
                    let membership = StoredMembershipOf::<Types>::new(Some(entry.log_id), members);
                    self.applied.last_membership = membership;
                    Verdict::Applied
                }
                EntryPayload::Normal(proposal) => {
                    has_changed = true;
                    let (entry, changes) = (entry.log_id.index, &mut changes);
                    let mut applying = Applying { entry, changes, committed: &self.records };
                    self.driver.apply(&proposal.command, &mut applying)?
                }
            };
            self.applied.last_log_id = Some(entry.log_id);
            answers.extend(responder.map(|responder| (responder, verdict)));
        }
        changes.write(APPLIED, &self.applied)?;
        self.store.write(changes, Durability::Visible).await?;

        // In this order, readers find every record that a state refers to, and a proposer finds its
        // own command in the state.
        if has_changed {
            self.driver.publish();
        }
        self.tail.lock().applied_up_to(self.applied.last_log_id.map_or(0, |last| last.index + 1));
        answers.into_iter().for_each(|(responder, verdict)| responder.send(verdict));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Checkpoint {
        self.checkpoint()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "a group of one voter takes no snapshot"))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        match self.applied.last_log_id {
            Some(_) => self.checkpoint().build_snapshot().await.map(Some),
            None => Ok(None),
        }
    }
}

/// The state is always on disk, so a snapshot only records how far the log may be purged.
pub(crate) struct Checkpoint(SnapshotMetaOf<Types>);

impl RaftSnapshotBuilder<Types> for Checkpoint {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(Snapshot { meta: self.0.clone(), snapshot: () })
    }
}
