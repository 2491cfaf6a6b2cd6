use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use arrow::array::record_batch;
use runnel_client::{
    Message,
    proto::{WatchRequest, resources_client::ResourcesClient},
};
use serde_json::json;

use crate::support::*;

fn names(message: &Message) -> Vec<&str> {
    message
        .rows()
        .unwrap()
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .collect()
}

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
async fn an_empty_snapshot_ends() {
    let node = TestNode::start();
    node.sql("CREATE TOPIC nothing");
    assert!(node.consumer("g", "nothing").await.poll(PATIENCE).await.unwrap().is_none());
}

#[tokio::test]
async fn passing_over_whole_spans_of_other_times_misses_no_row_that_came_out_of_order() {
    let node = TestNode::with_stream(1);
    let late = [500, 505];
    node.write((0..1_000).map(|n| {
        numbers([if n == 127 {
            late[0]
        } else if n == 896 {
            late[1]
        } else {
            n
        }])
    }))
    .await;
    node.sql("CREATE TOPIC few WITH ('start-time' = '500', 'end-time' = '505')");
    let mut consumer = node.consumer("g", "few").await;
    assert_eq!(numbers_in(&drain(&mut consumer).await), [500, 500, 501, 502, 503, 504, 505, 505]);
    assert_eq!(node.subscription("g")["State"], "Completed");
}

#[tokio::test]
async fn filters_pick_streams_columns_and_times() {
    let node = TestNode::with_stream(1);
    node.write(tens(10)).await;
    node.run(&["write", "db.rows"], "time,device,n,note\n40,d0,1000,late\n").rows();
    node.run(&["write", "db.rows2"], "time,n\n40,-1\n").rows();
    node.sql("CREATE TOPIC part WITH ('table' = 'ROWS', 'column' = 'n', 'start-time' = '25', 'end-time' = '44')");

    let messages = drain(&mut node.consumer("g", "part").await).await;
    assert_eq!(numbers_in(&messages), sorted((25..=44).chain([1_000])));
    assert!(messages.iter().flat_map(Message::offsets).eq((25..=44).chain([100])));
    assert!(messages.iter().all(|message| names(message) == ["event_time", "device", "n"]));
    let subscription = node.subscription("g");
    assert_eq!([&subscription["LagRows"], &subscription["CommittedRows"]], [0, 21]);
}

#[tokio::test]
async fn a_region_hands_out_its_streams_in_their_order_of_arrival() {
    // Nine partitions on eight regions, so the first and the last share one.
    let node = TestNode::with_stream(9);
    node.write(
        (0..200)
            .map(|n| record_batch!(("device", Utf8, [n.to_string()]), ("n", Int64, [n])).unwrap()),
    )
    .await;
    node.sql("CREATE TOPIC everything");
    let mut shared = drain(&mut node.consumer("g", "everything").await).await;
    shared.retain(|message| message.partition % 8 == 0);
    assert!([0, 8].iter().all(|partition| shared.iter().any(|it| it.partition == *partition)));
    assert!(numbers_in(&shared).is_sorted());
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
    let (client, is_subscribed) = (node.client().await, AtomicBool::new(false));
    let write = async {
        let (mut writer, mut next, mut batches_left) = (client.writer(), 0, 100);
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
async fn a_snapshot_has_the_write_that_was_acknowledged_just_before_it() {
    let node = TestNode::with_stream(3);
    node.sql("CREATE TOPIC t");
    for n in 0..15 {
        node.write([numbers([n])]).await;
        let seen = drain(&mut node.consumer(&format!("g{n}"), "t").await).await;
        assert_eq!(sorted(numbers_in(&seen)), sorted(0..=n));
    }
}

#[tokio::test]
async fn a_loose_range_hands_out_whole_batches_and_never_fewer_rows() {
    let node = TestNode::with_stream(1);
    node.write(tens(5)).await;
    let range = "'start-time' = '15', 'end-time' = '24', 'column' = 'none'";
    for (name, looseness, rows, columns) in [
        ("time", "'loose-range' = 'time'", 10..30, 2),
        ("path", "'loose-range' = 'path'", 15..25, 3),
        ("lax", "'strict' = 'false'", 10..30, 3),
        ("exact", "'loose-range' = 'all', 'strict' = 'true'", 15..25, 2),
    ] {
        node.sql(&format!("CREATE TOPIC {name} WITH ({range}, {looseness})"));
        let messages = drain(&mut node.consumer(name, name).await).await;
        assert!(messages.iter().flat_map(Message::offsets).eq(rows), "{name}");
        assert!(messages.iter().all(|message| names(message).len() == columns), "{name}");
    }
}

#[tokio::test]
async fn now_parts_the_past_from_the_future_and_stays_where_it_was() {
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
    while changes.message().await.unwrap().unwrap().cluster.map(|it| it.used_bytes) != rows_bytes {}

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
        // If upkeep has come between the edits, the row is in a copy that it has yet to make.
        while !numbers_in(&poll(&mut consumer).await).contains(&n) {}
    }
}
