//! Several nodes through power cuts, partitions, delays and changes of membership, under writers,
//! consumers and pipelines. `RUNNEL_SEEDS=100..200` and `RUNNEL_JOBS=4` choose other runs.
//!
//! A seed fixes the faults and their order. Threads and clocks are real, so it does not fix the
//! instant at which each strikes.

#![expect(clippy::unwrap_used, reason = "test helpers fail by panicking")]

mod checks;
mod disk;
mod machine;
mod network;
mod timing;
mod workload;
mod world;

use std::{
    collections::BTreeSet,
    env,
    ops::Range,
    panic, thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::TryStreamExt;
use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use runnel_client::Client;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    timing::{TIMEOUT, TIMING},
    workload::{Acknowledged, Committed, WRITER_SPAN},
    world::{Fault, World},
};

/// The faults in one run.
const FAULTS: usize = 12;

#[test]
fn nothing_acknowledged_is_lost_repeated_or_undone() {
    let _ = tracing_subscriber::fmt()
        .with_env_filter(env::var("RUST_LOG").unwrap_or("off".into()))
        .try_init();
    let seeds = env::var("RUNNEL_SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds: Mutex<Range<u64>> = Mutex::new(first.parse().unwrap()..end.parse().unwrap());
    let failed = Mutex::new(Vec::new());
    let work = || {
        while let Some(seed) = { seeds.lock().next() } {
            if panic::catch_unwind(|| run(seed)).is_err() {
                eprintln!("seed {seed} failed");
                failed.lock().push(seed);
            }
        }
    };
    let jobs = env::var("RUNNEL_JOBS").map_or(1, |jobs| jobs.parse().unwrap());
    thread::scope(|scope| (0..jobs).for_each(|_| _ = scope.spawn(work)));
    assert_eq!(failed.into_inner(), [0; 0], "these seeds failed");
}

#[tokio::main(flavor = "current_thread")]
async fn run(seed: u64) {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut world = World::new(seed).await;
    let client = world.client(0).await;
    client.found().await.unwrap();
    workload::define(&client).await;
    let mut load = Load::start(&world, &mut random).await;

    world.inject(&Fault::Scale { size: 3, replication_factor: 3 }).await;
    world.heal().await;
    let backup = tokio::spawn(back_up(
        world.client(1).await,
        TIMING.heartbeats(random.random_range(0..60)),
        load.acknowledged.clone(),
    ));
    for _ in 0..FAULTS {
        let fault = Fault::pick(&mut random);
        tracing::info!(seed, ?fault);
        world.inject(&fault).await;
        world.run_for(TIMING.heartbeats(random.random_range(1..16))).await;
    }
    world.heal().await;
    let rows = load.finish(&mut world).await;
    let (backup, rows_before_backup) = backup.await.unwrap();

    // All that was acknowledged must be on the disks, and not only in memory.
    world.inject(&Fault::PowerCut((0..5).collect())).await;
    world.heal().await;
    checks::rows_are_stored_once_and_in_order(&client, &rows).await;
    let delivered_before_expiry = load.groups[2].lock().len();
    checks::all_is_committed_or_counted_lost(&client, rows.len(), delivered_before_expiry).await;
    let expected = checks::aggregates_without_faults(&rows).await;
    assert!(expected.len() > 13, "there are ten digits, three totals and some windows");
    assert_eq!(checks::aggregates(&client).await, expected, "the aggregates are wrong");
    checks::replicas_agree(&mut world).await;
    assert_eq!(
        checks::aggregates_after_restoring(backup, &rows_before_backup, &rows).await,
        expected,
        "the backup is wrong"
    );
    eprintln!(
        "seed {seed}: {} rows, {delivered_before_expiry} of them before retention, {} unsynced bytes lost",
        rows.len(),
        world.unsynced_bytes_lost
    );
}

/// Takes backups until one succeeds. Also returns the rows that were acknowledged before it began.
async fn back_up(
    client: Client,
    delay: Duration,
    acknowledged: Acknowledged,
) -> (Vec<Bytes>, BTreeSet<i64>) {
    sleep(delay).await;
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let before = acknowledged.lock().clone();
        match async { client.backup().await?.try_collect().await }.await {
            Ok(chunks) => return (chunks, before),
            Err(error) => assert!(Instant::now() < deadline, "no backup succeeded: {error}"),
        }
        sleep(TIMING.heartbeats(4)).await;
    }
}

/// Each consumer's group and topic. The last group falls behind retention, and the others get every
/// row.
const CONSUMERS: [(usize, &str); 4] = [(0, "live"), (0, "live"), (1, "sampled"), (2, "hasty")];

/// Two writers, a reader of snapshots, and the consumers.
struct Load {
    acknowledged: Acknowledged,
    groups: [Committed; 3],
    writers: (JoinSet<()>, CancellationToken),
    consumers: (JoinSet<()>, CancellationToken),
}

impl Load {
    async fn start(world: &World, random: &mut SmallRng) -> Self {
        let acknowledged = Acknowledged::default();
        let groups = <[Committed; 3]>::default();
        let mut writers = JoinSet::new();
        let mut consumers = JoinSet::new();
        let stop_writing = CancellationToken::new();
        let stop_consuming = CancellationToken::new();
        for (group, topic) in CONSUMERS {
            let consumer =
                workload::consumer(&world.client(0).await, &format!("group-{group}"), topic).await;
            consumers.spawn(workload::consume(
                consumer,
                groups[group].clone(),
                stop_consuming.clone(),
            ));
        }
        for first in [0, WRITER_SPAN] {
            let client = world.client(0).await;
            let random = SmallRng::from_rng(random);
            writers.spawn(workload::write(
                client,
                first,
                random,
                acknowledged.clone(),
                stop_writing.clone(),
            ));
        }
        writers.spawn(workload::write_and_delete(world.client(0).await, stop_writing.clone()));
        writers.spawn(workload::read_snapshots(
            world.client(0).await,
            acknowledged.clone(),
            stop_writing.clone(),
        ));
        Self {
            acknowledged,
            groups,
            writers: (writers, stop_writing),
            consumers: (consumers, stop_consuming),
        }
    }

    /// Stops the writers, waits until every row has reached every group, and returns the rows.
    async fn finish(&mut self, world: &mut World) -> BTreeSet<i64> {
        stop(&mut self.writers, world).await;
        let rows = self.acknowledged.lock().clone();
        let deadline = Instant::now() + TIMEOUT;
        checks::rows_are_stored_once_and_in_order(&world.client(0).await, &rows).await;
        for group in &self.groups[..2] {
            while let Some(missing) = rows.iter().find(|n| !group.lock().contains_key(n)) {
                self.consumers.0.try_join_next().transpose().unwrap();
                assert!(Instant::now() < deadline, "row {missing} never reached a group");
                world.run_for(TIMING.heartbeats(1)).await;
            }
        }
        checks::await_no_lag(&world.client(0).await).await;
        stop(&mut self.consumers, world).await;
        rows
    }
}

async fn stop((tasks, stop): &mut (JoinSet<()>, CancellationToken), world: &mut World) {
    stop.cancel();
    let deadline = Instant::now() + TIMEOUT;
    while !tasks.is_empty() {
        assert!(Instant::now() < deadline, "a client is stuck");
        if tasks.try_join_next().transpose().unwrap().is_none() {
            world.run_for(TIMING.heartbeats(1)).await;
        }
    }
}
