//! Cleanup and backups, step by step, on a cluster of one node.

use std::io::Cursor;

use arrow::array::record_batch;
use futures::TryStreamExt;
use runnel_catalog::GroupId;
use runnel_cluster::{Handler, Handlers};
use runnel_error::Result;
use runnel_model::{Id, Parameters, Retention};
use runnel_partitions::Partitions;
use runnel_region::Command;
use runnel_testing::{ManualClock, TestCluster, tens};
use tokio::sync::mpsc;
use uuid::Uuid;

use crate::{
    backup::{
        file::BackupReader,
        held::{IDLE_TIMEOUT_HEARTBEATS, PAUSE_TIMEOUT_HEARTBEATS},
        snapshot::{BackupStep, SnapshotReply, SnapshotStep},
    },
    policy::RepackPolicy,
    service::Maintenance,
};

struct Fixture {
    service: Maintenance,
    cluster: TestCluster,
    clock: ManualClock,
}

impl Fixture {
    /// A cluster with rows in the streams `kept` and `other`. No cleanup runs by itself.
    async fn start() -> Self {
        let mut cluster = TestCluster::open().await;
        let clock = ManualClock::stopped();
        cluster.handles.env = clock.env();
        let partitions = Partitions::new(&cluster.handles);
        let service =
            Maintenance::new(&cluster.handles, partitions.clone(), RepackPolicy::default());
        let mut handlers = Handlers::default();
        partitions.register(&mut handlers);
        service.register(&mut handlers);
        cluster.start(handlers).await;
        for stream in ["kept", "other"] {
            cluster.write(stream, &record_batch!(("n", Int64, [1, 2])).unwrap()).await;
        }
        Self { service, cluster, clock }
    }

    async fn clean_up(&self) {
        for region in 0..self.service.regions.count() {
            let leader = self.service.regions.leader(region).await.unwrap();
            self.service.clean_up(&leader, &mut None).await.unwrap();
        }
    }

    fn stream_id(&self, name: &str) -> Id {
        self.service.catalog.local().stream(&name.parse().unwrap()).unwrap().id
    }

    fn is_stored(&self, stream: Id) -> bool {
        let mut replicas = self.service.replicas.regions();
        replicas.any(|replica| replica.state().logs().any(|(log, _)| log.stream == stream))
    }

    fn has_progress(&self, reader: Id) -> bool {
        let mut replicas = self.service.replicas.regions();
        replicas.any(|replica| replica.state().readers().any(|(id, _)| id == reader))
    }

    /// Runs a step of one backup in region 0.
    async fn step(&self, step: SnapshotStep) -> Result<SnapshotReply> {
        let request = BackupStep { backup: Uuid::nil(), group: GroupId::Region(0), step };
        self.service.handle(request).await
    }

    async fn assert_given_up(&self, step: SnapshotStep) {
        let message = self.step(step).await.err().unwrap().message;
        assert!(message.contains("given up"), "{message}");
    }

    /// Whether region 0's pipelines are paused.
    async fn is_paused(&self) -> bool {
        let leader = self.service.regions.leader(0).await.unwrap();
        tokio::time::timeout(self.service.timing.heartbeat, leader.hold_steps()).await.is_err()
    }

    /// Drops the snapshots that would have timed out so many heartbeats from now.
    fn time_out_after(&self, heartbeats: u32) {
        let Maintenance { snapshots, timing, env, .. } = &self.service;
        snapshots.drop_abandoned(*timing, env.now() + timing.heartbeats(heartbeats));
    }
}

#[tokio::test]
async fn a_deleted_stream_is_erased_and_the_others_stay() {
    let fixture = Fixture::start().await;
    let [kept, other] = ["kept", "other"].map(|name| fixture.stream_id(name));
    fixture.clean_up().await;
    assert!(fixture.is_stored(kept) && fixture.is_stored(other));

    let name = "other".parse().unwrap();
    fixture.service.catalog.transact(|draft| draft.delete(&name)).await.unwrap();
    fixture.clean_up().await;
    assert!(fixture.is_stored(kept) && !fixture.is_stored(other));
}

#[tokio::test]
async fn a_batch_that_an_erase_has_left_behind_does_not_break_snapshots() {
    let fixture = Fixture::start().await;
    let other = fixture.stream_id("other");
    let catalog = fixture.service.catalog.local();
    let stream = catalog.streams.get(other).unwrap();
    let partition = stream.partitions().next().unwrap();
    let leader = fixture.service.regions.leader(catalog.region_of(stream, 0)).await.unwrap();
    leader.commit(Command::Erase { partition, keys: Vec::new(), is_last: true }).await.unwrap();
    assert!(!leader.content_keys(partition, None).unwrap().is_empty());

    let page = leader.export().await.unwrap().next_page().await.unwrap().unwrap();
    assert!(page.payloads.iter().all(|(key, _)| key.partition != partition));
}

#[tokio::test]
async fn a_subscription_that_was_left_unstarted_is_started_and_a_dropped_one_is_forgotten() {
    let fixture = Fixture::start().await;
    let catalog = &fixture.cluster.handles.catalog;
    let label = "t".parse().unwrap();
    let live = Parameters::from([("mode".into(), "live".into())]);
    catalog.transact(|draft| draft.create_topic(&label, live.clone(), false)).await.unwrap();
    let subscription = catalog.transact(|draft| draft.subscribe(&label, &label)).await.unwrap();
    assert!(!fixture.has_progress(subscription.id));
    fixture.clean_up().await;
    fixture.clean_up().await;
    assert!(fixture.has_progress(subscription.id));

    catalog.transact(|draft| draft.drop_subscription(&subscription)).await.unwrap();
    fixture.clean_up().await;
    assert!(!fixture.has_progress(subscription.id));
}

#[tokio::test]
async fn only_the_writers_that_were_last_seen_before_the_cutoff_are_forgotten() {
    let Fixture { service, cluster: _cluster, .. } = Fixture::start().await;
    let remaining_after = async |cutoff_nanos| {
        let mut remaining = 0;
        for region in 0..service.regions.count() {
            let leader = service.regions.leader(region).await.unwrap();
            service.expire_producers(&leader, cutoff_nanos).await.unwrap();
            remaining += leader.producers_seen_before(i64::MAX).unwrap().len();
        }
        remaining
    };
    assert_eq!(remaining_after(0).await, 2);
    assert_eq!(remaining_after(i64::MAX).await, 0);
}

#[tokio::test]
async fn pipelines_are_paused_from_hold_to_resume_and_pages_are_read_in_order() {
    let fixture = Fixture::start().await;
    fixture.assert_given_up(SnapshotStep::Freeze).await;
    fixture.step(SnapshotStep::Hold).await.unwrap();
    // A repeated `Hold` must not wait for the pause of the first.
    fixture.step(SnapshotStep::Hold).await.unwrap();
    fixture.step(SnapshotStep::Freeze).await.unwrap();
    assert!(fixture.is_paused().await);
    fixture.step(SnapshotStep::Resume).await.unwrap();
    assert!(!fixture.is_paused().await);

    let first = fixture.step(SnapshotStep::Read { number: 0 }).await.unwrap();
    assert!(matches!(first, SnapshotReply::Page(_)));
    fixture.assert_given_up(SnapshotStep::Read { number: 0 }).await;
    fixture.assert_given_up(SnapshotStep::Read { number: 1 }).await;
}

#[tokio::test]
async fn an_abandoned_backup_loses_its_pause_soon_and_its_snapshot_later() {
    let fixture = Fixture::start().await;
    fixture.step(SnapshotStep::Hold).await.unwrap();
    fixture.time_out_after(0);
    fixture.step(SnapshotStep::Freeze).await.unwrap();
    fixture.time_out_after(PAUSE_TIMEOUT_HEARTBEATS);
    assert!(!fixture.is_paused().await);
    fixture.assert_given_up(SnapshotStep::Resume).await;

    for step in [SnapshotStep::Hold, SnapshotStep::Freeze, SnapshotStep::Resume] {
        fixture.step(step).await.unwrap();
    }
    fixture.time_out_after(PAUSE_TIMEOUT_HEARTBEATS);
    fixture.step(SnapshotStep::Read { number: 0 }).await.unwrap();
    fixture.time_out_after(IDLE_TIMEOUT_HEARTBEATS);
    fixture.assert_given_up(SnapshotStep::Read { number: 1 }).await;
}

#[tokio::test]
async fn a_backup_has_every_group_and_one_whose_client_has_gone_leaves_no_pause() {
    let fixture = Fixture::start().await;
    let (chunks, _) = mpsc::channel(1);
    assert!(fixture.service.back_up(&chunks).await.is_err());
    assert!(!fixture.is_paused().await);

    let (chunks, mut received) = mpsc::channel(100);
    fixture.service.back_up(&chunks).await.unwrap();
    let mut file = Vec::new();
    while let Ok(chunk) = received.try_recv() {
        file.extend(chunk.unwrap());
    }
    let restore = BackupReader::new(Cursor::new(file)).into_restore().await.unwrap();
    assert_eq!(restore.applied_ends.len(), fixture.service.regions.count() + 1);
    let pages: Vec<_> = restore.pages.try_collect().await.unwrap();
    for group in restore.applied_ends.keys() {
        assert!(pages.iter().any(|(of_page, _)| of_page == group), "{group}");
    }
}

#[tokio::test]
async fn small_batches_become_one_block_once_they_have_settled_and_their_payloads_die() {
    let Fixture { service, cluster, clock } = Fixture::start().await;
    cluster.declare_rows(1, Retention::UNLIMITED).await;
    for batch in tens(60) {
        cluster.write("rows", &batch).await;
    }
    let catalog = service.catalog.local();
    let stream = catalog.stream(&"rows".parse().unwrap()).unwrap();
    let partition = stream.partitions().next().unwrap();
    let leader = service.regions.leader(catalog.region_of(stream, 0)).await.unwrap();
    let as_written = leader.stored_at(partition, 0).unwrap().payload_key(partition);
    assert!(!service.repack_round(&leader).await);

    clock.advance(service.repacking.settle_time);
    assert!(service.repack_round(&leader).await);
    assert!(!service.repack_round(&leader).await);
    let block = leader.stored_at(partition, 0).unwrap();
    assert_eq!(block.positions(), 0..600);
    assert!(
        leader.state().holds(&block.payload_key(partition)) && !leader.state().holds(&as_written)
    );

    let page = leader.export().await.unwrap().next_page().await.unwrap().unwrap();
    let keys = page.payloads.iter().map(|(key, _)| *key).filter(|key| key.partition == partition);
    assert_eq!(Vec::from_iter(keys), [block.payload_key(partition)]);
}
