//! SIGKILL at seeded moments, under writers, a consumer and pipelines. `RUNNEL_CRASHES` and
//! `RUNNEL_SEED` choose a longer or another run.

use std::{
    collections::HashSet,
    env,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use arrow::{array::AsArray, datatypes::Int64Type};
use itertools::Itertools;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use runnel_client::{Client, Consumer};
use tokio::{
    sync::Notify,
    task,
    time::{sleep, timeout},
};

use crate::support::*;

const WRITERS: i64 = 2;
/// Each writer's numbers start at a multiple of this.
const WRITER_SPAN: i64 = 1_000_000_000;

/// These cover a step within one region, a step across regions, and a chain through an unstored
/// stream.
const PIPELINES: &str = "
    odd := rows -> (filter by n % 2 = 1)
    odd_rows := odd -> (store stream)
    latest := rows -> (store table by device, n)
    by_device := odd -> (aggregate count(*), sum(n), min(n), avg(n) by device)
    by_digit := rows -> (aggregate count(*), sum(n), max(device) by n % 10 as digit)
    overall := latest -> (aggregate count(*), sum(n))";
const RESULTS: &str = "(scan all from by_device) (scan all from by_digit) (scan all from overall)";

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn prepared_node() -> TestNode {
    let node = TestNode::with_stream(4);
    node.sql(PIPELINES);
    node
}

/// Writes numbers in rising order until told to stop, and returns them once all are acknowledged.
async fn write_numbers(
    client: Client,
    first: i64,
    mut random: SmallRng,
    stop: Arc<AtomicBool>,
    acknowledged: Arc<Notify>,
) -> Vec<i64> {
    let mut writer = client.writer();
    let mut next = first;
    while !stop.load(Ordering::Relaxed) {
        // Waiting now and then keeps a backlog from building up while the node is down.
        for _ in 0..random.random_range(1..4) {
            let batch = numbers(next..next + random.random_range(1..20));
            next += batch.num_rows() as i64;
            writer.send("db.rows", &batch).await.unwrap();
        }
        writer.flush().await.unwrap();
        acknowledged.notify_waiters();
    }
    (first..next).collect()
}

/// Writes enough bytes that crashes also meet flushes, journal rotation and new segments.
async fn write_ballast(client: Client, stop: Arc<AtomicBool>) -> u64 {
    let batch = ballast(500_000);
    let mut writer = client.writer();
    while !stop.load(Ordering::Relaxed) {
        writer.send("other.ballast", &batch).await.unwrap();
        writer.flush().await.unwrap();
        sleep(Duration::from_millis(5)).await;
    }
    writer.acknowledged_rows()
}

/// Commits all that it gets, and checks that no committed row ever comes again.
async fn consume(mut consumer: Consumer, stop: Arc<AtomicBool>) -> HashSet<i64> {
    let mut committed = HashSet::new();
    loop {
        let is_last_chance = stop.load(Ordering::Relaxed);
        let messages = consumer.poll(Duration::from_millis(200)).await.unwrap().unwrap().messages;
        if messages.is_empty() && is_last_chance {
            return committed;
        }
        consumer.commit(&messages).await.unwrap();
        for n in numbers_in(&messages) {
            assert!(committed.insert(n), "{n} came again after its commit was acknowledged");
        }
    }
}

async fn scan(client: &Client, stream: &str) -> Vec<i64> {
    let batches = client.query(&format!("(scan all from db.{stream})")).await.unwrap();
    batches
        .iter()
        .flat_map(|batch| batch["n"].as_primitive::<Int64Type>().values().to_vec())
        .collect()
}

fn results(node: &TestNode) -> Vec<String> {
    node.await_pipelines();
    sorted(node.sql(RESULTS).iter().map(ToString::to_string))
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_acknowledged_is_lost_and_pipelines_count_each_row_once() {
    let crashes = setting("RUNNEL_CRASHES", 20);
    let seed = setting("RUNNEL_SEED", 1);
    let mut random = SmallRng::seed_from_u64(seed);
    let mut node = prepared_node();
    node.sql("CREATE TOPIC t WITH ('mode' = 'incremental', 'table' = 'rows')");

    let client = node.client().await;
    let stop_writing = Arc::<AtomicBool>::default();
    let stop_reading = Arc::<AtomicBool>::default();
    let consumer = task::spawn(consume(node.consumer("g", "t").await, stop_reading.clone()));
    let ballasting = task::spawn(write_ballast(client.clone(), stop_writing.clone()));
    let acknowledged = Arc::<Notify>::default();
    let writer = |number| {
        write_numbers(
            client.clone(),
            number * WRITER_SPAN,
            SmallRng::from_rng(&mut random),
            stop_writing.clone(),
            acknowledged.clone(),
        )
    };
    let writers = (0..WRITERS).map(writer).map(task::spawn).collect_vec();

    let mut is_serving = true;
    for crash in 1..=crashes {
        sleep(Duration::from_millis(random.random_range(0..if is_serving { 1_200 } else { 150 })))
            .await;
        node.crash();
        // One crash in four is followed by another while the node is still recovering.
        is_serving = crash == crashes || random.random_ratio(3, 4);
        if is_serving {
            node.await_serving();
            // The next crash must find the writers back at work.
            timeout(WAIT_LIMIT, acknowledged.notified()).await.unwrap();
        }
    }

    stop_writing.store(true, Ordering::Relaxed);
    let written = futures::future::try_join_all(writers).await.unwrap().concat();
    let ballast_rows = ballasting.await.unwrap();
    stop_reading.store(true, Ordering::Relaxed);
    eprintln!(
        "seed {seed}: {crashes} crashes, {} rows, {} MB of ballast",
        written.len(),
        ballast_rows / 2
    );

    let stored = scan(&client, "rows").await;
    assert!(sorted(stored.clone()) == written, "the stored rows are not the acknowledged ones");
    let by_writer_and_device = stored.into_iter().into_group_map_by(|n| (n / WRITER_SPAN, n % 7));
    assert!(
        by_writer_and_device.values().all(|numbers| numbers.is_sorted()),
        "rows are out of order"
    );
    assert!(sorted(consumer.await.unwrap()) == written, "the consumer missed rows");
    assert_eq!(node.subscription("g")["CommittedRows"], written.len());
    assert_eq!(
        node.sql("(scan all from other.ballast) -> (project offset)").len() as u64,
        ballast_rows
    );

    let undisturbed = prepared_node();
    undisturbed.write(written.chunks(1_000).map(|chunk| numbers(chunk.to_vec()))).await;
    assert_eq!(results(&node), results(&undisturbed));
    assert!(sorted(scan(&client, "latest").await) == written, "the table is wrong");
    assert!(
        sorted(scan(&client, "odd_rows").await)
            .into_iter()
            .eq(written.into_iter().filter(|n| n % 2 == 1))
    );
}
