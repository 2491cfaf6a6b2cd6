#![expect(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::time::Duration;

use runnel_consensus::{Applying, Group, Machine, Payload, Proposal, Verdict};
use runnel_model::{Id, PartitionId};
use runnel_storage::{
    Changes, Durability, GroupId, Options, PayloadKey, Records, Result, RetentionClass, Space,
    Store,
};

const GROUP: GroupId = GroupId(3);

/// Takes only the number that comes next, and remembers the entry that brought it.
#[derive(Clone, Default)]
struct Counter {
    count: u64,
    entry: u64,
}

impl Machine for Counter {
    type Command = u64;

    fn load(records: &Records) -> Result<Self> {
        Ok(records.read(b"n")?.map(|(count, entry)| Self { count, entry }).unwrap_or_default())
    }

    fn apply(&mut self, next: u64, applying: &mut Applying<'_>) -> Result<Verdict> {
        let (count, _): (u64, u64) = applying.read(b"n")?.unwrap_or_default();
        if next != count + 1 {
            return Ok(Verdict::Stale);
        }
        *self = Self { count: next, entry: applying.entry };
        applying.changes.write(b"n", &(self.count, self.entry))?;
        Ok(Verdict::Applied)
    }
}

async fn counted_to(count: u64, store: &Store) -> Group<Counter> {
    let group = Group::open(store, GROUP).await.unwrap();
    let mut verdicts = Vec::new();
    for next in 1..=count {
        verdicts.push(group.submit(next.into()).await.unwrap());
    }
    for verdict in verdicts {
        assert_eq!(verdict.await.unwrap(), Verdict::Applied);
    }
    group
}

#[tokio::test]
async fn commands_apply_in_the_order_of_submission() {
    let folder = tempfile::tempdir().unwrap();
    let group = counted_to(500, &Store::open(folder.path(), Options::default()).unwrap()).await;
    assert_eq!(group.propose(7).await.unwrap(), Verdict::Stale);
    assert_eq!(group.state().count, 500);
}

#[tokio::test]
async fn state_that_a_crash_lost_is_applied_again_from_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), Options::default()).unwrap();
    counted_to(20, &store).await.shut_down().await.unwrap();

    let mut loss = Changes::new(GROUP, Space::State);
    store
        .records(GROUP, Space::State)
        .scan(&[], ..)
        .for_each(|record| loss.remove(record.unwrap().0));
    store.write(loss, Durability::Synced).await.unwrap();

    assert_eq!(Group::<Counter>::open(&store, GROUP).await.unwrap().state().count, 20);
}

#[tokio::test]
async fn a_payload_outlives_the_purge_of_its_entry() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), Options::default()).unwrap();
    let group = counted_to(0, &store).await;
    let (class, partition) = (RetentionClass::Lasting, PartitionId::new(Id(1), 0));
    let payloads = vec![Payload { class, partition, rows: "rows".into() }];
    assert_eq!(group.propose(Proposal { command: 1, payloads }).await.unwrap(), Verdict::Applied);

    let entry = group.state().entry;
    group.purge_log().await.unwrap();
    while group.first_entry().unwrap() <= entry {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    group.shut_down().await.unwrap();
    assert!(group.stopped().await.to_string().contains("unavailable"));

    assert_eq!(Group::<Counter>::open(&store, GROUP).await.unwrap().state().count, 1);
    let key = PayloadKey { class, group: GROUP, entry, slot: 0, partition };
    assert_eq!(store.payload(&key).unwrap().unwrap(), "rows");
}
