//! Tests of the log store and the applier without a running Raft, openraft's own suite among them.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures::{TryStreamExt, stream};
use openraft::{
    RaftLogReader, StorageError,
    entry::RaftEntry,
    storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine},
    testing::log::{StoreBuilder, Suite},
};
use runnel_storage::{Folder, Options, Records, Result, Space, Store};
use tempfile::TempDir;

use crate::{
    applier::Applier,
    erased::Publisher,
    invariants::Invariants,
    log_store::LogStore,
    proposal::Proposal,
    replica_id::ReplicaId,
    state_machine::{ApplyContext, Outcome, StateMachine},
    types::{Entry, LeaderId, LogId, Types},
};

const REPLICA: ReplicaId = ReplicaId(1);

/// A state machine whose command is a number of new records to write.
#[derive(Clone, Default)]
struct Filler;

impl StateMachine for Filler {
    type Command = u32;

    fn load(_: &Records) -> Result<Self> {
        Ok(Self)
    }

    fn apply(&mut self, count: u32, context: &mut ApplyContext<'_>) -> Result<Outcome> {
        let first: u32 = context.read(b"count")?.unwrap_or(0);
        for number in first..first + count {
            context.changes.put([&b"n"[..], &number.to_be_bytes()].concat(), Bytes::new());
        }
        context.changes.write(b"count", &(first + count)).map(|()| Outcome::Applied)
    }
}

impl From<u64> for ReplicaId {
    fn from(id: u64) -> Self {
        Self(id.try_into().unwrap())
    }
}

struct Fixture {
    store: Store,
    log: LogStore,
    applier: Applier,
    folder: TempDir,
}

impl Fixture {
    async fn new(invariants: Invariants) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(Folder::open(folder.path()).unwrap(), Options::default()).unwrap();
        let tail = Arc::default();
        let log = LogStore::new(store.clone(), REPLICA, Arc::clone(&tail), invariants.clone());
        let machine = Publisher::<Filler>::shared(Default::default());
        let applier = Applier::open(store.clone(), REPLICA, tail, invariants, machine);
        Self { applier: applier.await.unwrap(), store, log, folder }
    }

    async fn apply(&mut self, entries: impl IntoIterator<Item = Entry>) -> io::Result<()> {
        let entries: Vec<_> = entries.into_iter().map(|entry| Ok((entry, None))).collect();
        self.applier.apply(stream::iter(entries)).await
    }
}

fn entry(index: u64, records: u32) -> Entry {
    let log_id = LogId::new(LeaderId { term: 1.into(), node_id: REPLICA }, index);
    Entry::new_normal(log_id, Proposal::from(records).encode().unwrap())
}

struct OnDisk;

impl StoreBuilder<Types, LogStore, Applier, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, LogStore, Applier), StorageError<Types>> {
        let fixture = Fixture::new(Invariants::unchecked(REPLICA)).await;
        Ok((fixture.folder, fixture.log, fixture.applier))
    }
}

#[tokio::test]
async fn the_store_passes_the_storage_suite_of_openraft() {
    Suite::test_all(OnDisk).await.unwrap();
}

#[tokio::test]
async fn entries_that_change_many_records_are_applied_in_several_batches() {
    let mut fixture = Fixture::new(Invariants::new(REPLICA)).await;
    fixture.apply([entry(0, 9_000), entry(1, 9_000), entry(2, 5)]).await.unwrap();

    let progress = &fixture.applier.progress;
    let records = fixture.store.records(REPLICA.namespace(), Space::State(progress.active_side()));
    assert_eq!(records.read(b"count").unwrap(), Some(18_005));
    assert_eq!(*progress.applied_end.borrow(), 3);
}

#[tokio::test]
async fn a_gap_in_the_log_is_reported_as_damage_and_not_applied() {
    let mut fixture = Fixture::new(Invariants::new(REPLICA)).await;
    fixture.apply([entry(0, 1)]).await.unwrap();
    let error = fixture.apply([entry(2, 1)]).await.unwrap_err();
    assert!(error.to_string().contains("damaged: entry 1 is missing"), "{error}");
    assert_eq!(*fixture.applier.progress.applied_end.borrow(), 1);
}

#[tokio::test]
async fn a_read_continues_from_the_store_into_the_tail() {
    let mut fixture = Fixture::new(Invariants::new(REPLICA)).await;
    fixture.log.get_log_state().await.unwrap();
    fixture.log.blocking_append((0..5).map(|index| entry(index, 1))).await.unwrap();
    fixture.apply((0..3).map(|index| entry(index, 1))).await.unwrap();

    let indexes = |entries: Vec<Entry>| Vec::from_iter(entries.iter().map(Entry::index));
    let reader = &mut fixture.log.reader;
    assert_eq!(indexes(reader.limited_get_log_entries(1, 5).await.unwrap()), [1, 2, 3, 4]);
    assert_eq!(indexes(reader.entries_stream(2..4).await.try_collect().await.unwrap()), [2, 3]);
}
