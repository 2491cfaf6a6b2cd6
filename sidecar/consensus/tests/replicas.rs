#![expect(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::{
    collections::HashMap,
    mem,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use runnel_consensus::{
    ApplyContext, Error, Host, Import, Leadership, Member, Message, Outcome, Payload, Proposal,
    Replica, ReplicaId, Reply, StateMachine, TargetMembership, Timing, Transport, rewrite_commands,
    state_space,
};
use runnel_env::{Env, Instant, Platform};
use runnel_model::{Id, PartitionId};
use runnel_storage::{Folder, Options, PayloadKey, Records, Result, RetentionClass, Store, codec};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

const TIMING: Timing =
    Timing { heartbeat: Duration::from_millis(100), log_retention: Duration::ZERO };
const ROWS_BYTES: usize = 100_000;

/// A state machine that accepts only the next number, and keeps the payload that came with it.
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

impl StateMachine for Counter {
    type Command = u8;

    fn load(records: &Records) -> Result<Self> {
        Ok(Self(records.scan(b"n", ..).count() as u8))
    }

    fn apply(&mut self, next: u8, context: &mut ApplyContext<'_>) -> Result<Outcome> {
        if next != self.0 + 1 {
            return Ok(Outcome::Stale);
        }
        self.0 = next;
        context.changes.write([b'n', next], &context.entry).map(|()| Outcome::Applied)
    }

    fn payload_of(_: &[u8], value: &[u8]) -> Result<Option<PayloadKey>> {
        codec::decode(value).map(payload_key).map(Some)
    }
}

/// A transport within one process. It reaches the members in its map, and counts the bytes sent.
#[derive(Default)]
struct LocalNetwork {
    members: Mutex<HashMap<ReplicaId, Arc<Member>>>,
    bytes: AtomicUsize,
    /// Unless it is 0, the member whose message takes `bytes` past this is disconnected.
    break_at_bytes: AtomicUsize,
    /// Whether the next snapshot's `Begin` is to arrive a second time, just before its `End`.
    repeats_begin: AtomicBool,
    begin: Mutex<Option<Message>>,
}

impl Transport for LocalNetwork {
    fn send(
        &self,
        to: ReplicaId,
        _: &str,
        message: Message,
    ) -> BoxFuture<'static, Result<Reply, Error>> {
        let Some(member) = self.members.lock().get(&to).cloned() else {
            return async { Err(Error::Unavailable("disconnected".into())) }.boxed();
        };
        let encoded = codec::encode(&message).unwrap();
        let is_step = |name: &[u8]| {
            encoded.len() < 1_000 && encoded.windows(name.len()).any(|bytes| bytes == name)
        };
        if is_step(b"Begin") && self.repeats_begin.swap(false, Ordering::Relaxed) {
            *self.begin.lock() = Some(message.clone());
        }
        let repeated = self.begin.lock().take_if(|_| is_step(b"End"));
        self.bytes.fetch_add(encoded.len(), Ordering::Relaxed);
        if (1..self.bytes.load(Ordering::Relaxed))
            .contains(&self.break_at_bytes.load(Ordering::Relaxed))
        {
            self.break_at_bytes.store(0, Ordering::Relaxed);
            self.members.lock().remove(&to);
        }
        async move {
            if let Some(begin) = repeated {
                member.receive(begin).await?;
            }
            member.receive(message).await
        }
        .boxed()
    }

    fn is_leaving(&self) -> bool {
        false
    }
}

/// The work that is sent to blocking threads.
#[derive(Default)]
struct BlockingWork {
    calls: AtomicUsize,
    /// None starts while this is locked.
    gate: tokio::sync::Mutex<()>,
}

impl BlockingWork {
    fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
    }
}

/// The real platform, whose blocking work a test can count and hold up.
struct WatchedPlatform(Arc<BlockingWork>);

impl Platform for WatchedPlatform {
    fn now(&self) -> Instant {
        Env::system().now()
    }

    fn unix_nanos(&self) -> i64 {
        Env::system().unix_nanos()
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        bytes.fill_with(|| Env::system().random_bytes::<1>()[0]);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let blocking = self.0.clone();
        blocking.calls.fetch_add(1, Ordering::Relaxed);
        drop(Env::system().blocking(move || {
            drop(blocking.gate.blocking_lock());
            work();
        }));
    }
}

struct TestReplica {
    replica: Replica<Counter>,
    host: Host,
    blocking: Arc<BlockingWork>,
    _folder: TempDir,
}

impl TestReplica {
    async fn new(network: &Arc<LocalNetwork>, id: u32) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let blocking = Arc::default();
        let env = Env::new(WatchedPlatform(Arc::clone(&blocking)));
        let options = Options { env, ..Options::default() };
        let store = Store::open(Folder::open(folder.path()).unwrap(), options).unwrap();
        if id == 1 {
            Import::new(&store, ReplicaId(1)).await.unwrap().bootstrap(0, "").await.unwrap();
        }
        let host = Host { store, transport: network.clone(), timing: TIMING };
        let replica = Replica::open(&host, ReplicaId(id)).await.unwrap();
        network.members.lock().insert(ReplicaId(id), (*replica).clone());
        Self { replica, host, blocking, _folder: folder }
    }

    async fn lead(&self) -> Leadership {
        loop {
            if let Ok(leadership) = self.replica.leadership()
                && leadership.confirm().await.is_ok()
            {
                return leadership;
            }
            sleep(TIMING.heartbeat).await;
        }
    }

    async fn count_to(&self, last: u8) {
        let leadership = self.lead().await;
        let mut outcomes = Vec::new();
        for next in self.replica.state().0 + 1..=last {
            outcomes.push(leadership.submit(proposal(next)).await);
        }
        for outcome in outcomes {
            assert_eq!(outcome.await.unwrap(), Outcome::Applied);
        }
    }

    async fn purge_all(&self) {
        while self.replica.first_entry().unwrap() < self.replica.applied_end() {
            self.replica.purge_log().await.unwrap();
            sleep(TIMING.heartbeat).await;
        }
    }

    async fn reconfigure(&self, members: &[u32], voters: &[u32]) {
        let target = TargetMembership {
            members: members.iter().map(|id| (ReplicaId(*id), String::new())).collect(),
            voters: voters.iter().copied().map(ReplicaId).collect(),
        };
        let leadership = self.lead().await;
        while !leadership.has_membership(&target) {
            leadership.reconfigure(&target).await.unwrap();
            sleep(TIMING.heartbeat).await;
        }
    }

    async fn assert_counted_to(&self, last: u8) {
        let mut states = self.replica.watch();
        states.wait_for(|state| state.0 == last).await.unwrap();
        for (number, entry) in (1..).zip(self.replica.records().values(b"n")) {
            let rows = self
                .host
                .store
                .payload(self.replica.id().namespace(), &payload_key(entry.unwrap()));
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
    assert_eq!(one.lead().await.submit(proposal(7)).await.await.unwrap(), Outcome::Stale);
    one.purge_all().await;
    one.replica.shut_down().await.unwrap();

    one.replica = Replica::open(&one.host, ReplicaId(1)).await.unwrap();
    one.assert_counted_to(100).await;
}

#[tokio::test]
async fn a_follower_behind_the_log_gets_only_the_payloads_that_it_lacks() {
    let network = Arc::default();
    let one = TestReplica::new(&network, 1).await;
    let two = TestReplica::new(&network, 2).await;
    one.count_to(50).await;
    one.purge_all().await;
    one.reconfigure(&[1, 2], &[1]).await;
    two.assert_counted_to(50).await;

    let disconnected = network.members.lock().remove(&ReplicaId(2));
    one.count_to(55).await;
    one.purge_all().await;
    network.bytes.store(0, Ordering::Relaxed);
    network.members.lock().insert(ReplicaId(2), disconnected.unwrap());
    two.assert_counted_to(55).await;
    assert_eq!(network.bytes.load(Ordering::Relaxed) / ROWS_BYTES, 5);
}

#[tokio::test]
async fn a_snapshot_that_is_cut_off_by_a_restart_does_not_send_its_first_payloads_again() {
    let network = Arc::default();
    let one = TestReplica::new(&network, 1).await;
    let two = TestReplica::new(&network, 2).await;
    one.count_to(100).await;
    one.purge_all().await;
    network.break_at_bytes.store(60 * ROWS_BYTES, Ordering::Relaxed);
    one.reconfigure(&[1, 2], &[1]).await;
    while network.members.lock().contains_key(&ReplicaId(2)) {
        sleep(TIMING.heartbeat).await;
    }
    two.replica.shut_down().await.unwrap();

    let replica = Replica::open(&two.host, ReplicaId(2)).await.unwrap();
    network.members.lock().insert(ReplicaId(2), (*replica).clone());
    TestReplica { replica, ..two }.assert_counted_to(100).await;
    assert!(network.bytes.load(Ordering::Relaxed) < 125 * ROWS_BYTES);
}

#[tokio::test]
async fn a_snapshot_whose_beginning_arrives_twice_is_not_installed_empty() {
    let network = Arc::default();
    let one = TestReplica::new(&network, 1).await;
    let two = TestReplica::new(&network, 2).await;
    one.count_to(5).await;
    one.purge_all().await;
    network.repeats_begin.store(true, Ordering::Relaxed);
    one.reconfigure(&[1, 2], &[1]).await;
    two.replica.wait_applied(1).await;
    assert!(!network.repeats_begin.load(Ordering::Relaxed) && network.begin.lock().is_none());
    assert_eq!(two.replica.state().0, 5);
}

#[tokio::test]
async fn a_leader_without_a_majority_acknowledges_nothing_and_confirms_no_read() {
    let network = Arc::default();
    let one = TestReplica::new(&network, 1).await;
    let _two = TestReplica::new(&network, 2).await;
    let leadership = one.lead().await;
    one.reconfigure(&[1, 2], &[1, 2]).await;
    network.members.lock().clear();
    assert!(leadership.submit(proposal(1)).await.await.is_err());
    assert!(leadership.confirm().await.is_err());
    assert_eq!(one.replica.state().0, 0);
}

#[tokio::test]
async fn a_write_goes_to_a_blocking_thread_only_to_be_applied() {
    let one = TestReplica::new(&Arc::default(), 1).await;
    one.count_to(1).await;
    let before = one.blocking.calls();
    for last in 2..=11 {
        one.count_to(last).await;
    }
    assert_eq!(one.blocking.calls() - before, 10);
}

#[tokio::test]
async fn shutting_down_waits_for_the_entry_that_is_being_applied() {
    let one = TestReplica::new(&Arc::default(), 1).await;
    one.count_to(1).await;
    let leadership = one.lead().await;
    let gate = one.blocking.gate.lock().await;
    let before = one.blocking.calls();
    let _outcome = leadership.submit(proposal(2)).await;
    while one.blocking.calls() == before {
        sleep(TIMING.heartbeat).await;
    }

    let mut shutting_down = pin!(one.replica.shut_down());
    assert!(timeout(TIMING.heartbeat, &mut shutting_down).await.is_err());
    drop(gate);
    shutting_down.await.unwrap();
    assert_eq!(one.replica.state().0, 2);
}

#[tokio::test]
async fn a_replica_that_stops_does_not_wake_those_who_wait_for_its_next_state() {
    let one = TestReplica::new(&Arc::default(), 1).await;
    one.count_to(1).await;
    let mut states = one.replica.watch();

    one.replica.shut_down().await.unwrap();
    assert!(timeout(TIMING.heartbeat, states.changed()).await.is_err());
}

#[tokio::test]
async fn leadership_is_transferred_only_to_a_voter() {
    let network = Arc::default();
    let one = TestReplica::new(&network, 1).await;
    let two = TestReplica::new(&network, 2).await;
    one.reconfigure(&[1, 2], &[1]).await;
    assert!(!one.lead().await.transfer_to(&[ReplicaId(2)]).await.unwrap());

    one.reconfigure(&[1, 2], &[1, 2]).await;
    one.count_to(3).await;
    while !one.lead().await.transfer_to(&[ReplicaId(2)]).await.unwrap() {
        sleep(TIMING.heartbeat).await;
    }
    two.count_to(6).await;
    one.assert_counted_to(6).await;
}

#[tokio::test]
async fn a_deposed_leader_replaces_the_entries_that_it_could_not_commit() {
    let network = Arc::default();
    let one = TestReplica::new(&network, 1).await;
    let two = TestReplica::new(&network, 2).await;
    let three = TestReplica::new(&network, 3).await;
    one.reconfigure(&[1, 2, 3], &[1, 2, 3]).await;
    one.count_to(2).await;

    let leadership = one.lead().await;
    let mut members = mem::take(&mut *network.members.lock());
    let mut lost = proposal(3);
    lost.payloads[0].rows = Bytes::from_static(b"never committed");
    assert!(leadership.submit(lost).await.await.is_err());
    one.replica.shut_down().await.unwrap();

    members.remove(&ReplicaId(1));
    *network.members.lock() = members;
    let leader = tokio::select! { _ = two.lead() => &two, _ = three.lead() => &three };
    leader.count_to(5).await;

    let replica = Replica::open(&one.host, ReplicaId(1)).await.unwrap();
    network.members.lock().insert(ReplicaId(1), (*replica).clone());
    TestReplica { replica, ..one }.assert_counted_to(5).await;
}

#[tokio::test]
async fn a_migration_finds_the_state_and_rewrites_the_commands_in_the_log() {
    let one = TestReplica::new(&Arc::default(), 1).await;
    one.count_to(3).await;
    one.replica.shut_down().await.unwrap();
    let store = &one.host.store;
    let id = ReplicaId(1);

    let records = store.records(id.namespace(), state_space(store, id).unwrap());
    assert_eq!(Counter::load(&records).unwrap().0, 3);

    let rewrite = |command: &[u8]| match codec::decode(command)? {
        2 => codec::encode(&20).map(Some),
        _ => Ok(None),
    };
    rewrite_commands(store, id, rewrite).await.unwrap();
    let mut commands: Vec<u8> = Vec::new();
    let collect = |command: &[u8]| {
        commands.push(codec::decode(command)?);
        Ok(None)
    };
    rewrite_commands(store, id, collect).await.unwrap();
    assert_eq!(commands, [1, 20, 3]);
}
