//! Topics across restarts, concurrent writes, statements and maintenance. Their filters are tested in
//! `runnel-consume`.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use runnel_client::proto::{WatchRequest, resources_client::ResourcesClient};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn each_mode_starts_and_ends_where_it_should_even_across_a_restart() {
    let mut node = TestNode::with_stream(3);
    node.write([numbers(0..10)]).await;
    let modes = [("snapshot", 0..10), ("incremental", 10..30), ("live", 0..30)];
    for (mode, _) in &modes {
        node.sql(&format!("CREATE TOPIC {mode} WITH ('mode' = '{mode}')"));
        node.consumer(mode, mode).await.close().await.unwrap();
    }
    node.write([numbers(10..20)]).await;
    let mut writer = node.client().await.writer();
    writer.send("db.later", &numbers(20..30)).await.unwrap();
    writer.flush().await.unwrap();
    node.restart();

    for (mode, expected) in modes {
        let mut consumer = node.consumer(mode, mode).await;
        assert_eq!(sorted(numbers_in(&drain(&mut consumer).await)), sorted(expected), "{mode}");
        assert_eq!(consumer.poll(Duration::ZERO).await.unwrap().is_none(), mode == "snapshot");
    }
    assert_eq!(node.subscription("snapshot")["State"], "Completed");
}

#[tokio::test]
async fn a_table_gives_its_current_rows_as_history_and_then_its_changes() {
    let mut node = TestNode::with_stream(2);
    node.sql("latest := rows -> (store table by device)");
    node.write(tens(2)).await;
    node.await_pipelines();
    let modes = [("snapshot", 13..20), ("incremental", 20..30), ("live", 13..30)];
    for (mode, _) in &modes {
        node.sql(&format!("CREATE TOPIC {mode} WITH ('mode' = '{mode}', 'table' = 'latest')"));
        node.consumer(mode, mode).await.close().await.unwrap();
    }
    node.write([numbers(20..30)]).await;
    node.await_pipelines();
    node.restart();
    for (mode, expected) in modes {
        assert_eq!(
            sorted(numbers_in(&drain(&mut node.consumer(mode, mode).await).await)),
            sorted(expected),
            "{mode}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_topic_made_during_heavy_writing_has_no_gap_or_repeat() {
    let node = TestNode::with_stream(3);
    let client = node.client().await;
    let is_subscribed = AtomicBool::new(false);
    let write = async {
        let mut writer = client.writer();
        let mut next = 0;
        let mut batches_left = 100;
        while batches_left > 0 {
            writer.send("db.rows", &numbers(next..next + 200)).await.unwrap();
            next += 200;
            batches_left -= i32::from(is_subscribed.load(Ordering::Relaxed));
        }
        writer.flush().await.unwrap();
        next
    };
    let subscribe = async {
        while client.query("(scan all from db.rows) -> (limit 1)").await.unwrap()[0].num_rows() == 0
        {
        }
        client.query("CREATE TOPIC everything WITH ('mode' = 'live')").await.unwrap();
        let mut consumer = node.consumer("g", "everything").await;
        is_subscribed.store(true, Ordering::Relaxed);
        (numbers_in(&drain(&mut consumer).await), consumer)
    };
    let (written, (mut seen, mut consumer)) = tokio::join!(write, subscribe);
    seen.extend(numbers_in(&drain(&mut consumer).await));
    assert!(sorted(seen).into_iter().eq(0..written));
}

#[tokio::test]
async fn now_divides_the_past_from_the_future_and_stays_where_it_was() {
    let mut node = TestNode::with_stream(1);
    let write = |node: &TestNode, n| node.run(&["write", "db.rows"], format!("n\n{n}\n")).rows();
    write(&node, 1);
    node.sql("CREATE TOPIC past WITH ('start-time' = 'MIN_VALUE', 'end-time' = 'now')");
    node.apply("Topic", "future", "startTime: now, endTime: MAX_VALUE").rows();
    write(&node, 2);
    node.restart();
    node.sql("ALTER TOPIC past WITH ('table' = 'rows')");
    node.apply("Topic", "future", "startTime: now, table: rows").rows();

    for (topic, expected) in [("past", [1]), ("future", [2])] {
        assert_eq!(numbers_in(&drain(&mut node.consumer("g", topic).await).await), expected);
    }
}

#[tokio::test]
async fn a_subscribed_topic_cannot_be_dropped_and_a_new_one_starts_afresh() {
    let node = TestNode::with_stream(1);
    node.write(tens(1)).await;
    node.sql("CREATE TOPIC \"it's\" WITH ('table' = 'rows', 'database' = 'db',);");
    let statement = r#"CREATE TOPIC "it's" WITH ('database'='db','table'='rows')"#;
    assert_eq!(
        node.sql("show create topic \"it's\""),
        [json!({"Topic": "it's", "Create Topic": statement})]
    );

    let mut consumer = node.consumer("g", "it's").await;
    drain(&mut consumer).await;
    node.try_sql("DROP TOPIC \"it's\"").fails_with("is subscribed by g");
    consumer.close().await.unwrap();
    node.sql(&format!("DROP TOPIC \"it's\"; DROP TOPIC IF EXISTS \"it's\"; {statement}"));
    assert_eq!(numbers_in(&drain(&mut node.consumer("g", "it's").await).await).len(), 10);
}

#[tokio::test]
async fn a_table_that_an_edit_takes_out_and_brings_back_loses_no_current_row() {
    let node = TestNode::with_stream(1);
    node.sql("latest := rows -> (store table by n)");
    node.apply("Topic", "t", "mode: live, table: latest").rows();
    let mut consumer = node.consumer("g", "t").await;
    node.write([numbers([1])]).await;
    let first = poll(&mut consumer).await;
    consumer.commit(&first).await.unwrap();

    node.apply("Topic", "t", "mode: live, table: mistyped").rows();
    node.write([numbers([2])]).await;
    node.await_pipelines();
    // Only the rows of the stream itself count once the table's changes have been trimmed.
    let without_table = TestNode::with_stream(1);
    without_table.write([numbers([1]), numbers([2])]).await;
    let rows_bytes = Some(without_table.used_bytes().await);
    let mut client = ResourcesClient::connect(node.address.clone()).await.unwrap();
    let mut changes = client.watch(WatchRequest {}).await.unwrap().into_inner();
    while changes.message().await.unwrap().unwrap().cluster.map(|cluster| cluster.used_bytes)
        != rows_bytes
    {}

    node.apply("Topic", "t", "mode: live, table: latest").rows();
    assert_eq!(numbers_in(&drain(&mut consumer).await), [1, 2]);
}

#[tokio::test]
async fn a_table_that_an_edit_brings_back_at_once_loses_no_change() {
    let node = TestNode::with_stream(1);
    node.sql("latest := rows -> (store table by n)");
    node.apply("Topic", "t", "mode: live, table: latest").rows();
    let mut consumer = node.consumer("g", "t").await;
    for n in 0..3 {
        node.apply("Topic", "t", "mode: live, table: mistyped").rows();
        node.write([numbers([n])]).await;
        node.await_pipelines();
        node.apply("Topic", "t", "mode: live, table: latest").rows();
        // If maintenance ran between the edits, the row comes later, in a new copy of the table.
        while !numbers_in(&poll(&mut consumer).await).contains(&n) {}
    }
}
