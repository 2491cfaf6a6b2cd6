//! What the clients do during the faults, and what each asserts as it goes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use arrow::{
    array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray},
    datatypes::{Int64Type, Schema},
};
use parking_lot::Mutex;
use rand::{Rng, rngs::SmallRng};
use runnel_client::{Client, Column, Consumer, ConsumerOptions, Polled};
use runnel_proto::{Owner, StreamDeclaration, declare_request::Declaration};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::timing::TIMING;

/// Each writer's numbers start at a multiple of this.
pub(crate) const WRITER_SPAN: i64 = 1_000_000;
pub(crate) const DEVICES: i64 = 7;

/// Rows change region once on their way to `by_digit`, and twice on their way to `overall`.
const DEFINITIONS: &str = "
    by_digit := rows -> (aggregate count(*), sum(n), max(device) by n % 10 as digit)
    latest := rows -> (store table by n)
    overall := latest -> (aggregate count(*), sum(n))
    paired := (join rows with rows by n = n within 0ms) -> (aggregate count(*), sum(l_n))
    looked_up := (join rows with table latest by n = n) -> (aggregate count(*), sum(l_n))
    windows := rows -> (aggregate count(*) by n % 3 size 20ms hop 10ms window_cols true);
    CREATE TOPIC live WITH ('mode' = 'incremental', 'table' = 'rows');
    CREATE TOPIC sampled WITH ('mode' = 'live', 'table' = 'rows', 'processor' = 'changing-value-sampling-processor');
    CREATE TOPIC hasty WITH ('mode' = 'live', 'table' = 'brief', 'retention.bytes' = '4000');
    CREATE TOPIC past WITH ('mode' = 'snapshot', 'table' = 'rows');";

pub(crate) type Acknowledged = Arc<Mutex<BTreeSet<i64>>>;
/// When each row's commit was first acknowledged to a group.
pub(crate) type Committed = Arc<Mutex<HashMap<i64, Instant>>>;

pub(crate) async fn define(client: &Client) {
    // The writers' times are far apart, so most rows are late, and must correct their windows.
    let impatient =
        StreamDeclaration { watermark_idle_timeout: "1ms".into(), ..StreamDeclaration::default() };
    declare(client, "rows", impatient).await;
    declare(
        client,
        "brief",
        StreamDeclaration { retention_bytes: Some(4_000), ..StreamDeclaration::default() },
    )
    .await;
    client.query(DEFINITIONS).await.unwrap();
}

async fn declare(client: &Client, table: &str, settings: StreamDeclaration) {
    let owner = Owner { kind: "Stream".into(), namespace: "default".into(), name: table.into() };
    let device = runnel_proto::Column {
        name: "device".into(),
        r#type: "string".into(),
        category: "tag".into(),
    };
    let n =
        runnel_proto::Column { name: "n".into(), r#type: "int64".into(), category: String::new() };
    let stream = StreamDeclaration {
        database: "default".into(),
        table: table.into(),
        partitions: 4,
        columns: vec![device, n],
        ..settings
    };
    assert_eq!(client.declare(&owner, &Declaration::Stream(stream)).await.unwrap().problem, None);
}

pub(crate) fn numbers(numbers: impl IntoIterator<Item = i64>) -> RecordBatch {
    let n = Int64Array::from_iter_values(numbers);
    let devices =
        StringArray::from_iter_values(n.values().iter().map(|n| format!("d{}", n % DEVICES)));
    let columns = [("time", "int64", ""), ("device", "string", "tag"), ("n", "int64", "")];
    let fields =
        columns.map(|(name, kind, category)| Column::parse(name, kind, category).unwrap().arrow());
    let columns: Vec<ArrayRef> = vec![Arc::new(n.clone()), Arc::new(devices), Arc::new(n)];
    RecordBatch::try_new(Arc::new(Schema::new(fields.to_vec())), columns).unwrap()
}

pub(crate) fn numbers_in<'a>(batches: impl IntoIterator<Item = &'a RecordBatch>) -> Vec<i64> {
    batches
        .into_iter()
        .flat_map(|batch| batch["n"].as_primitive::<Int64Type>().values().to_vec())
        .collect()
}

/// Writes rising numbers, a few batches at a time, and ends with all of them acknowledged.
pub(crate) async fn write(
    client: Client,
    mut next: i64,
    mut random: SmallRng,
    acknowledged: Acknowledged,
    stop: CancellationToken,
) {
    let mut writer = client.writer();
    while !stop.is_cancelled() {
        let first = next;
        for _ in 0..random.random_range(1..4) {
            let batch = numbers(next..next + random.random_range(1..10));
            next += batch.num_rows() as i64;
            writer.send("default.rows", &batch).await.unwrap();
            writer.send("default.brief", &batch).await.unwrap();
        }
        writer.flush().await.unwrap();
        acknowledged.lock().extend(first..next);
        sleep(TIMING.heartbeats(1).mul_f64(random.random())).await;
    }
}

/// Leaves dead payloads among the live ones, so that those are copied while the faults strike.
pub(crate) async fn write_and_delete(client: Client, stop: CancellationToken) {
    while !stop.is_cancelled() {
        let mut writer = client.writer();
        writer.send("default.scrap", &numbers(0..4_000)).await.unwrap();
        writer.flush().await.unwrap();
        // A statement is not retried. If this one fails, the next round's does the job.
        let _ = client.query("delete(scrap)").await;
        stop.run_until_cancelled(sleep(TIMING.heartbeats(20))).await;
    }
}

pub(crate) async fn consumer(client: &Client, group: &str, topic: &str) -> Consumer {
    client.consumer(ConsumerOptions::new(group, [topic])).await.unwrap()
}

pub(crate) async fn consume(mut consumer: Consumer, committed: Committed, stop: CancellationToken) {
    while !stop.is_cancelled() {
        let began = Instant::now();
        let messages = consumer.poll(TIMING.heartbeats(4)).await.unwrap().unwrap().messages;
        let rows = numbers_in(messages.iter().map(|message| message.rows().unwrap()));
        for n in &rows {
            let is_undone = committed.lock().get(n).is_some_and(|at| *at < began);
            assert!(!is_undone, "row {n} came again after its commit was acknowledged");
        }
        consumer.commit(&messages).await.unwrap();
        let now = Instant::now();
        rows.into_iter().for_each(|n| _ = committed.lock().entry(n).or_insert(now));
        sleep(TIMING.heartbeats(1)).await;
    }
}

/// Reads one snapshot after another. None may end without all that was acknowledged before it.
pub(crate) async fn read_snapshots(
    client: Client,
    acknowledged: Acknowledged,
    stop: CancellationToken,
) {
    for group in (0..).take_while(|_| !stop.is_cancelled()) {
        let mut missing = acknowledged.lock().clone();
        let mut consumer = consumer(&client, &format!("snapshot-{group}"), "past").await;
        while let Some(Polled { messages, .. }) = consumer.poll(TIMING.heartbeats(4)).await.unwrap()
        {
            numbers_in(messages.iter().map(|message| message.rows().unwrap()))
                .iter()
                .for_each(|n| _ = missing.remove(n));
            consumer.commit(&messages).await.unwrap();
        }
        assert!(missing.is_empty(), "a snapshot ended without the acknowledged rows {missing:?}");
        stop.run_until_cancelled(sleep(TIMING.heartbeats(20))).await;
    }
}
