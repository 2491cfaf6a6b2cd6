//! What must hold once the faults have ended.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::Int64Type,
    util::display::array_value_to_string,
};
use bytes::Bytes;
use futures::stream;
use itertools::Itertools;
use runnel_catalog::GroupId;
use runnel_client::Client;
use runnel_cluster::Replicas;
use runnel_model::time;
use runnel_storage::codec;
use tokio::time::sleep;
use xxhash_rust::xxh3::Xxh3;

use crate::{
    timing::{TIMEOUT, TIMING},
    workload::{DEVICES, WRITER_SPAN, define, numbers, numbers_in},
    world::World,
};

/// Runs statements, and retries them. A busy machine can still cause an election, and the client
/// does not retry statements itself.
async fn query(client: &Client, statements: &str) -> Vec<RecordBatch> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match client.query(statements).await {
            Err(runnel_client::Error::Unreachable { .. }) if Instant::now() < deadline => {
                sleep(TIMING.heartbeats(1)).await
            }
            outcome => return outcome.unwrap(),
        }
    }
}

async fn stored_rows(client: &Client) -> Vec<i64> {
    numbers_in(&query(client, "(scan all from rows)").await)
}

pub(crate) async fn rows_are_stored_once_and_in_order(
    client: &Client,
    acknowledged: &BTreeSet<i64>,
) {
    let stored = stored_rows(client).await;
    let twice = stored.iter().duplicates().collect_vec();
    assert!(twice.is_empty(), "these rows are stored twice: {twice:?}");
    let distinct = stored.iter().copied().collect();
    let lost = acknowledged.difference(&distinct).collect_vec();
    assert!(lost.is_empty(), "these acknowledged rows are lost: {lost:?}");
    assert_eq!(stored.len(), acknowledged.len(), "rows are stored that nobody wrote");
    let by_writer_and_device =
        stored.into_iter().into_group_map_by(|n| (n / WRITER_SPAN, n % DEVICES));
    assert!(by_writer_and_device.values().all(|rows| rows.is_sorted()), "rows are out of order");
}

/// Reads the column `name` of the only subscription to `topic`.
async fn figure(client: &Client, topic: &str, name: &str) -> usize {
    let batches = query(client, &format!("SHOW SUBSCRIPTIONS DETAILS ON {topic}")).await;
    batches[0][name].as_primitive::<Int64Type>().value(0) as usize
}

pub(crate) async fn await_no_lag(client: &Client) {
    let deadline = Instant::now() + TIMEOUT;
    while figure(client, "hasty", "LagRows").await > 0 {
        assert!(Instant::now() < deadline, "a group is stuck at a gap");
        sleep(TIMING.heartbeats(1)).await;
    }
}

pub(crate) async fn all_is_committed_or_counted_lost(
    client: &Client,
    rows: usize,
    delivered_before_expiry: usize,
) {
    for (topic, got) in [("live", rows), ("sampled", rows), ("hasty", delivered_before_expiry)] {
        for (name, expected) in [("CommittedRows", got), ("LostRows", rows - got), ("LagRows", 0)] {
            assert_eq!(figure(client, topic, name).await, expected, "{name} on {topic}");
        }
    }
}

/// The expected aggregates, computed by a cluster of one node without faults.
pub(crate) async fn aggregates_without_faults(rows: &BTreeSet<i64>) -> Vec<String> {
    let world = World::new(0).await;
    let client = world.client(0).await;
    client.found().await.unwrap();
    define(&client).await;
    write_all(&client, rows.iter().copied()).await;
    aggregates(&client).await
}

/// The aggregates of a cluster that is restored from `backup`, and then given the rows that it
/// lacks. They differ from the original's if the regions' snapshots were not consistent.
pub(crate) async fn aggregates_after_restoring(
    backup: Vec<Bytes>,
    before: &BTreeSet<i64>,
    all: &BTreeSet<i64>,
) -> Vec<String> {
    let world = World::new(0).await;
    let client = world.client(0).await;
    client.restore(stream::iter(backup)).await.unwrap();
    let restored: BTreeSet<i64> = stored_rows(&client).await.into_iter().collect();
    assert!(restored.is_superset(before), "the backup lacks rows that were acknowledged before it");
    write_all(&client, all.difference(&restored).copied()).await;
    aggregates(&client).await
}

async fn write_all(client: &Client, rows: impl Iterator<Item = i64>) {
    let mut writer = client.writer();
    writer.send("default.rows", &numbers(rows)).await.unwrap();
    writer.flush().await.unwrap();
}

/// Waits until the pipelines have no lag.
///
/// The regions are read at different moments, so rows can pass between them unseen. One report of
/// no lag is therefore not enough: it takes one more for each further region that rows pass
/// through.
async fn await_pipelines(client: &Client) {
    let deadline = Instant::now() + TIMEOUT;
    let mut reports_without_lag = 0;
    while reports_without_lag < 5 {
        let streams = query(client, "SHOW STREAMS").await;
        if streams[0]["LagRows"].as_primitive::<Int64Type>().iter().flatten().all(|lag| lag == 0) {
            reports_without_lag += 1;
        } else {
            assert!(Instant::now() < deadline, "the pipelines did not catch up: {streams:?}");
            sleep(TIMING.heartbeats(1)).await;
        }
    }
}

pub(crate) async fn aggregates(client: &Client) -> Vec<String> {
    await_pipelines(client).await;
    let greatest_ms = stored_rows(client).await.into_iter().max().unwrap();
    let closed_ms = async || {
        let shown = query(client, "show(windows)").await;
        let closed = shown[0]["ClosedBefore"].as_string::<i32>().value(0);
        time::parse_calendar(closed).map_or(i64::MIN, |nanos| nanos / 1_000_000)
    };
    let deadline = Instant::now() + TIMEOUT;
    while closed_ms().await < greatest_ms + 20 {
        assert!(Instant::now() < deadline, "the windows did not close");
        sleep(TIMING.heartbeats(1)).await;
    }
    let line = |batch: &RecordBatch, row| {
        batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).join(" ")
    };
    let scans = ["by_digit", "overall", "paired", "looked_up", "windows"]
        .map(|table| format!("(scan all from {table})"));
    let batches = query(client, &scans.concat()).await;
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(|row| line(batch, row)))
        .sorted()
        .collect()
}

/// Waits until all replicas of each group have applied the same entries, and compares their states.
pub(crate) async fn replicas_agree(world: &mut World) {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let replication_factor = world.heal().await.replication_factor as usize;
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for replicas in world.replicas() {
            digests(&replicas)
                .await
                .into_iter()
                .for_each(|(group, digest)| groups.entry(group).or_default().push(digest));
        }
        if groups.values().all(|replicas| {
            replicas.len() >= replication_factor && replicas.iter().map(|(end, _)| end).all_equal()
        }) {
            return assert!(
                groups.values().all(|replicas| replicas.iter().all_equal()),
                "replicas differ: {groups:?}"
            );
        }
        assert!(Instant::now() < deadline, "replicas never reached the same entry: {groups:?}");
    }
}

/// For each replica, its number of entries and a hash of all its records and payloads.
async fn digests(replicas: &Replicas) -> Vec<(GroupId, (u64, u64))> {
    let mut digests = Vec::new();
    for (group, member) in replicas.members() {
        let Ok(export) = member.export().await else { continue };
        let mut hash = Xxh3::new();
        while let Some(page) = export.next_page().await.unwrap() {
            hash.update(&codec::encode(&page).unwrap());
        }
        digests.push((group, (export.applied_end(), hash.digest())));
    }
    digests
}
