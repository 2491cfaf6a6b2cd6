//! Retention as queries, consumers and pipelines see it, across restarts and nodes. Its rules are
//! tested in `runnel-partitions`.

use crate::{cluster::three_nodes, support::*};

/// The size of one batch of [`tens`], as retention counts it.
async fn batch_bytes() -> u64 {
    let node = TestNode::with_stream(1);
    node.write(tens(1)).await;
    node.sql("SHOW STREAMS")[0]["Bytes"].as_u64().unwrap()
}

fn await_lost(node: &TestNode, group: &str, rows: usize) {
    eventually(|| node.subscription(group)["LostRows"] == rows);
}

#[tokio::test]
async fn expired_rows_leave_queries_and_new_groups_at_once_and_stay_for_those_that_hold_them() {
    let mut node = TestNode::with_stream(1);
    node.write(tens(5)).await;
    node.sql("CREATE TOPIC past; CREATE TOPIC live WITH ('mode' = 'live')");
    for topic in ["past", "live"] {
        node.consumer(topic, topic).await.close().await.unwrap();
    }
    node.declare_rows(&format!("retention: {{bytes: {}}}", 3 * batch_bytes().await - 1));

    assert_eq!(node.stored(), sorted(30..50));
    node.declare_rows("retention: {bytes: -1}");
    node.restart();
    for topic in ["past", "live"] {
        assert_eq!(
            numbers_in(&drain(&mut node.consumer("late", topic).await).await),
            sorted(30..50)
        );
        assert_eq!(numbers_in(&drain(&mut node.consumer(topic, topic).await).await), sorted(0..50));
    }
    assert!(node.sql("SHOW SUBSCRIPTIONS DETAILS").iter().all(|row| row["LostRows"] == 0));

    node.declare_rows("retention: {bytes: 1}");
    assert_eq!(node.stored(), sorted(40..50));
}

#[tokio::test]
async fn rows_expire_by_their_arrival_and_a_topics_limit_takes_none_that_the_stream_keeps() {
    let node = TestNode::start();
    node.declare_rows("retention: {ms: 3600000}");
    node.sql(
        "CREATE TOPIC t WITH ('mode' = 'live', 'retention.ms' = '1', 'retention.bytes' = '1')",
    );
    node.consumer("g", "t").await.close().await.unwrap();
    node.write(tens(3)).await;
    assert_eq!(node.stored(), sorted(0..30));
    let mut consumer = node.consumer_with("g", "t", one_message).await;
    let first = poll(&mut consumer).await;
    consumer.commit(&first).await.unwrap();
    assert_eq!(numbers_in(&first), sorted(0..10));
    let in_flight = poll(&mut consumer).await;

    node.declare_rows("retention: {ms: 1}");
    assert!(node.stored().is_empty());
    await_lost(&node, "g", 10);
    assert_eq!(
        node.subscription("g")["LagRows"],
        in_flight[0].row_count(),
        "rows in flight are not lost"
    );
    consumer.close().await.unwrap();
    await_lost(&node, "g", 20);
    let ran = node.run(
        &["consume", "--topic", "t", "--group", "g", "--idle", "0s", "--seek", "earliest"],
        "",
    );
    assert!(ran.stderr.contains("retention removed 20 rows of db.rows, partition 0"), "{ran:?}");
}

#[tokio::test]
async fn a_group_past_its_topics_limit_is_told_of_the_gap_until_it_commits() {
    let mut node = TestNode::start();
    let bytes = batch_bytes().await;
    node.sql(&format!(
        "CREATE TOPIC t WITH ('mode' = 'incremental', 'retention.bytes' = '{}')",
        2 * bytes + 1
    ));
    node.consumer("g", "t").await.close().await.unwrap();
    node.declare_rows(&format!("retention: {{bytes: {}}}", 2 * bytes));
    node.write(tens(10)).await;
    await_lost(&node, "g", 50);
    node.sql("ALTER TOPIC t WITH ('table' = 'rows')");

    for commits in [false, true] {
        node.restart();
        let mut consumer = node.consumer("g", "t").await;
        let polled = poll_now(&mut consumer).await.unwrap();
        assert_eq!(
            polled.gaps.iter().map(|gap| (&*gap.stream, gap.lost_rows)).collect::<Vec<_>>(),
            [("db.rows", 50)]
        );
        assert_eq!(numbers_in(&polled.messages), sorted(50..100));
        if commits {
            consumer.commit(&polled.messages).await.unwrap();
        }
        consumer.close().await.unwrap();
    }
    assert!(poll_now(&mut node.consumer("g", "t").await).await.unwrap().is_idle());
    let subscription = node.subscription("g");
    assert_eq!(
        ["LostRows", "CommittedRows", "LagRows"].map(|name| &subscription[name]),
        [50, 50, 0]
    );
}

#[tokio::test]
async fn a_streams_limit_is_shared_by_its_partitions_on_all_nodes() {
    let nodes = three_nodes();
    let bytes = batch_bytes().await;
    nodes[0].declare_rows(&format!("partitions: 8, retention: {{bytes: {}}}", 6 * bytes));
    let of_device =
        |device: i64, batch: i64| numbers((batch * 10..batch * 10 + 10).map(|n| n * 7 + device));
    nodes[1].write((0..2).map(|batch| of_device(0, batch))).await;
    nodes[1].write((0..10).map(|batch| of_device(1, batch))).await;

    let expected = sorted((0..20).map(|n| n * 7).chain((60..100).map(|n| n * 7 + 1)));
    eventually(|| sorted(nodes[2].stored()) == expected);
}

#[tokio::test]
async fn a_running_pipeline_holds_its_rows_and_a_paused_one_counts_what_it_missed() {
    let node = TestNode::start();
    node.declare_rows("retention: {ms: 1}");
    let pipeline = |paused| {
        let spec =
            format!("database: db, paused: {paused}, definition: 'copy := rows -> (store stream)'");
        node.apply("Pipeline", "p", &spec).rows()
    };
    pipeline(false);
    node.write(tens(2)).await;
    node.await_pipelines();
    pipeline(true);
    node.write([numbers(20..25)]).await;
    eventually(|| node.sql("SHOW STREAMS")[0]["LostRows"] == 5);

    pipeline(false);
    node.write([numbers([25])]).await;
    node.await_pipelines();
    assert_eq!(column(&node.sql("(scan all from copy)"), "n"), sorted((0..20).chain([25])));
}
