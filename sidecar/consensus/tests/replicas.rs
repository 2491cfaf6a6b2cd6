#![expect(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use runnel_consensus::{
    Applying, Error, Host, Import, Leadership, Machine, Member, Message, Pace, Payload, Proposal,
    Replica, Reply, SeatId, Seating, Transport, Verdict,
};
use runnel_model::{Id, PartitionId};
use runnel_storage::{Folder, Options, PayloadKey, Records, Result, RetentionClass, Store, codec};
use tempfile::TempDir;
use tokio::time::sleep;

const PACE: Pace = Pace { beat: Duration::from_millis(100), log_kept: Duration::ZERO };
const ROWS_BYTES: usize = 100_000;

/// Takes only the number that comes next, and keeps the payload that came with it.
#[derive(Clone, Default)]
struct Counter(u8);

fn payload_key(entry: u64) -> PayloadKey {
    PayloadKey {
        class: RetentionClass::Lasting,
        entry,
        slot: 0,
        partition: PartitionId::new(Id(1), 0),
    }
}

impl Machine for Counter {
    type Command = u8;

    fn load(records: &Records) -> Result<Self> {
        Ok(Self(records.scan(b"n", ..).count() as u8))
    }

    fn apply(&mut self, next: u8, applying: &mut Applying<'_>) -> Result<Verdict> {
        if next != self.0 + 1 {
            return Ok(Verdict::Stale);
        }
        self.0 = next;
        applying.changes.write([b'n', next], &applying.entry).map(|()| Verdict::Applied)
    }

    fn payload_of(_: &[u8], value: &[u8]) -> Result<Option<PayloadKey>> {
        codec::decode(value).map(payload_key).map(Some)
    }
}

/// Reaches the members that are plugged in, and counts the bytes that it brings them.
#[derive(Default)]
struct Switch {
    members: Mutex<HashMap<SeatId, Arc<Member>>>,
    bytes: AtomicUsize,
}

impl Transport for Switch {
    fn send(
        &self,
        to: SeatId,
        _: &str,
        message: Message,
    ) -> BoxFuture<'static, Result<Reply, Error>> {
        let Some(member) = self.members.lock().get(&to).cloned() else {
            return async { Err(Error::Unavailable("unplugged".into())) }.boxed();
        };
        self.bytes.fetch_add(codec::encode(&message).unwrap().len(), Ordering::Relaxed);
        async move { member.receive(message).await }.boxed()
    }

    fn is_leaving(&self) -> bool {
        false
    }
}

struct TestReplica {
    replica: Replica<Counter>,
    host: Host,
    _folder: TempDir,
}

impl TestReplica {
    async fn new(switch: &Arc<Switch>, seat: u32) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(Folder::open(folder.path()).unwrap(), Options::default()).unwrap();
        if seat == 1 {
            Import::new(&store, SeatId(1)).await.unwrap().found(0, "").await.unwrap();
        }
        let host = Host { store, transport: switch.clone(), pace: PACE };
        let replica = Replica::open(&host, SeatId(seat)).await.unwrap();
        switch.members.lock().insert(SeatId(seat), (*replica).clone());
        Self { replica, host, _folder: folder }
    }

    async fn lead(&self) -> Leadership {
        loop {
            if let Ok(leadership) = self.replica.leadership()
                && leadership.confirm().await.is_ok()
            {
                return leadership;
            }
            sleep(PACE.beat).await;
        }
    }

    async fn count_to(&self, last: u8) {
        let (leadership, mut verdicts) = (self.lead().await, Vec::new());
        for next in self.replica.state().0 + 1..=last {
            verdicts.push(leadership.submit(proposal(next)).await);
        }
        for verdict in verdicts {
            assert_eq!(verdict.await.unwrap(), Verdict::Applied);
        }
    }

    async fn purge_all(&self) {
        while self.replica.first_entry().unwrap() < self.replica.applied_end() {
            self.replica.purge_log().await.unwrap();
            sleep(PACE.beat).await;
        }
    }

    async fn seat(&self, members: &[u32], voters: &[u32]) {
        let seating = Seating {
            members: members.iter().map(|seat| (SeatId(*seat), String::new())).collect(),
            voters: voters.iter().copied().map(SeatId).collect(),
        };
        let leadership = self.lead().await;
        while !leadership.is_seated(&seating) {
            leadership.steer(&seating).await.unwrap();
            sleep(PACE.beat).await;
        }
    }

    async fn assert_counted_to(&self, last: u8) {
        let mut states = self.replica.watch();
        states.wait_for(|state| state.0 == last).await.unwrap();
        for (number, entry) in (1..).zip(self.replica.records().values(b"n")) {
            let rows =
                self.host.store.payload(self.replica.seat().shelf(), &payload_key(entry.unwrap()));
            assert!(rows.unwrap() == vec![number; ROWS_BYTES], "the rows of {number} are wrong");
        }
    }
}

fn proposal(next: u8) -> Proposal<Bytes> {
    let PayloadKey { class, partition, .. } = payload_key(0);
    let payloads = vec![Payload { class, partition, rows: vec![next; ROWS_BYTES].into() }];
    Proposal { command: next, payloads }.encode().unwrap()
}

#[tokio::test]
async fn commands_apply_in_order_and_their_payloads_outlive_the_log() {
    let mut one = TestReplica::new(&Arc::default(), 1).await;
    one.count_to(100).await;
    assert_eq!(one.lead().await.submit(proposal(7)).await.await.unwrap(), Verdict::Stale);
    one.purge_all().await;
    one.replica.shut_down().await.unwrap();

    one.replica = Replica::open(&one.host, SeatId(1)).await.unwrap();
    one.assert_counted_to(100).await;
}

#[tokio::test]
async fn a_follower_behind_the_log_gets_only_the_payloads_that_it_lacks() {
    let switch = Arc::default();
    let (one, two) = (TestReplica::new(&switch, 1).await, TestReplica::new(&switch, 2).await);
    one.count_to(50).await;
    one.purge_all().await;
    one.seat(&[1, 2], &[1]).await;
    two.assert_counted_to(50).await;

    let unplugged = switch.members.lock().remove(&SeatId(2));
    one.count_to(55).await;
    one.purge_all().await;
    switch.bytes.store(0, Ordering::Relaxed);
    switch.members.lock().insert(SeatId(2), unplugged.unwrap());
    two.assert_counted_to(55).await;
    assert_eq!(switch.bytes.load(Ordering::Relaxed) / ROWS_BYTES, 5);
}

#[tokio::test]
async fn a_leader_without_a_majority_acknowledges_nothing_and_confirms_no_read() {
    let switch = Arc::default();
    let (one, _two) = (TestReplica::new(&switch, 1).await, TestReplica::new(&switch, 2).await);
    let leadership = one.lead().await;
    one.seat(&[1, 2], &[1, 2]).await;
    switch.members.lock().clear();
    assert!(leadership.submit(proposal(1)).await.await.is_err());
    assert!(leadership.confirm().await.is_err());
    assert_eq!(one.replica.state().0, 0);
}
