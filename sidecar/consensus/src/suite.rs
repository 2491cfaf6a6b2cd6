//! openraft's own tests of a log store and a state machine.

use std::sync::Arc;

use openraft::{
    StorageError,
    testing::log::{StoreBuilder, Suite},
};
use runnel_storage::{Folder, Options, Records, Result, Store};
use tempfile::TempDir;

use crate::{
    Applying, Machine, SeatId, Types, Verdict, log_store::LogStore, machine::Published,
    state_machine::StateMachine,
};

/// The suite applies no command.
#[derive(Clone, Default)]
struct Idle;

impl Machine for Idle {
    type Command = ();

    fn load(_: &Records) -> Result<Self> {
        Ok(Self)
    }

    fn apply(&mut self, (): (), _: &mut Applying<'_>) -> Result<Verdict> {
        Ok(Verdict::Applied)
    }
}

impl From<u64> for SeatId {
    fn from(id: u64) -> Self {
        Self(id.try_into().unwrap())
    }
}

struct OnDisk;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let (folder, seat, tail) = (tempfile::tempdir().unwrap(), SeatId(1), Arc::default());
        let store = Store::open(Folder::open(folder.path()).unwrap(), Options::default()).unwrap();
        let log = LogStore::new(store.clone(), seat.shelf(), Arc::clone(&tail));
        let driver = Box::new(Published::<Idle>::new().0);
        Ok((folder, log, StateMachine::open(store, seat, tail, driver).unwrap()))
    }
}

#[tokio::test]
async fn the_store_passes_the_storage_suite_of_openraft() {
    Suite::test_all(OnDisk).await.unwrap();
}
