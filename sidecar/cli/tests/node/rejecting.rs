//! Rows that a consumer group gives up on. `runnel-consume` tests the counting and the backoff.

use runnel_client::Reason;
use serde_json::{Value, json};

use crate::{secured::*, support::*};

/// The source, the reason, the error and the `n` of each row in a database's `_rejected`.
fn rejected(node: &TestNode, database: &str) -> Vec<Value> {
    let summary = |row: &Value| {
        let kept: Value = serde_json::from_str(row["row"].as_str().unwrap()).unwrap();
        json!([row["source"], row["reason"], row["error"], kept["n"]])
    };
    node.sql(&format!("(scan all from {database}._rejected)")).iter().map(summary).collect()
}

#[tokio::test]
async fn a_reader_without_insert_rejects_rows_to_the_database_that_they_came_from() {
    let node = Secured::start();
    node.write([numbers(0..4)]).await;
    node.run(&["write", "other.rows"], "time,n\n1,50\n").rows();
    node.sql("CREATE TOPIC t WITH ('mode' = 'live', 'database' = 'db', 'filter' = 'n != 1')");
    node.sql("CREATE TOPIC elsewhere WITH ('database' = 'other')");
    node.user("ada", &granting("SELECT", "*"));

    let mut consumer = node.consumer_as("ada", "g", "t").await.unwrap();
    let messages = poll(&mut consumer).await;
    consumer.reject_rows(&messages[0], &[1], "too even").await.unwrap();
    consumer.commit(&messages).await.unwrap();
    assert_eq!(rejected(&node, "db"), [json!(["db.rows", "rejected", "too even", 2])]);
    let figures = node.subscription("g");
    assert_eq!([&figures["CommittedRows"], &figures["LagRows"]], [2, 0]);
    node.sql_as("ada", "(scan all from _rejected)").fails_with("lacks SELECT");

    let mut root = node.consumer("h", "elsewhere").await;
    let messages = poll(&mut root).await;
    root.reject(&messages, "no use").await.unwrap();
    assert_eq!(rejected(&node, "other"), [json!(["other.rows", "rejected", "no use", 50])]);

    node.write([numbers([4])]).await;
    let messages = poll(&mut consumer).await;
    node.user("ada", &granting("SELECT", "unrelated"));
    assert_eq!(
        consumer.reject(&messages, "").await.unwrap_err().reason(),
        Reason::PermissionDenied
    );
}

#[tokio::test]
async fn a_large_message_is_rejected_whole_and_a_row_of_rejected_never_returns_there() {
    let node = TestNode::with_stream(1);
    node.write([numbers(0..10_000)]).await;
    node.sql("CREATE TOPIC t WITH ('mode' = 'live')");
    node.sql("CREATE TOPIC repairs WITH ('mode' = 'live', 'table' = '_rejected')");
    let mut consumer = node.consumer("g", "t").await;
    let messages = poll(&mut consumer).await;
    consumer.reject(&messages, "first").await.unwrap();
    assert!(drain(&mut consumer).await.is_empty());

    node.apply("ConsumerGroup", "repairers", "topics: [repairs], maxDeliveries: 1").rows();
    let mut repairer = node.consumer_with("repairers", "repairs", one_message).await;
    let messages = poll(&mut repairer).await;
    repairer.reject(&messages, "second").await.unwrap();
    let messages = poll(&mut repairer).await;
    repairer.nack(&messages).await.unwrap();
    while node.subscription("repairers")["LagRows"] != 0 {
        drain(&mut repairer).await;
    }
    let expected = (0..10_000).map(|n| json!(["db.rows", "rejected", "first", n]));
    assert!(rejected(&node, "db").into_iter().eq(expected));
}

#[tokio::test]
async fn a_poison_message_is_counted_through_a_restart_and_then_set_aside() {
    let mut node = TestNode::with_stream(1);
    node.apply("Topic", "t", "mode: live").rows();
    node.apply("ConsumerGroup", "g", "topics: [t], maxDeliveries: 0").fails_with("maxDeliveries");
    node.apply("ConsumerGroup", "g", "topics: [t], maxDeliveries: 3, ordered: true").rows();
    node.write([numbers([1]), numbers([2])]).await;
    let mut consumer = node.consumer_with("g", "t", one_message).await;
    for count in 1..=3 {
        let messages = poll(&mut consumer).await;
        assert_eq!((numbers_in(&messages), messages[0].delivery_count), (vec![1], count));
        consumer.nack(&messages).await.unwrap();
        if count == 2 {
            node.restart();
        }
    }
    assert_eq!(numbers_in(&poll(&mut consumer).await), [2]);
    let error = r#"group "g" did not commit it in 3 deliveries"#;
    assert_eq!(rejected(&node, "db"), [json!(["db.rows", "max_deliveries", error, 1])]);
}

#[tokio::test]
async fn what_the_command_leaves_uncommitted_has_not_failed() {
    let node = TestNode::with_stream(1);
    node.apply("Topic", "t", "mode: live").rows();
    node.apply("ConsumerGroup", "g", "topics: [t], maxDeliveries: 2").rows();
    node.write([numbers([1]), numbers([2])]).await;
    let mut consumer = node.consumer_with("g", "t", one_message).await;
    poll(&mut consumer).await;
    consumer.close().await.unwrap();

    let counts = |flags: &[&str]| {
        let command = ["consume", "--topic", "t", "--group", "g", "--delivery-count"];
        column(&node.run(&[&command, flags].concat(), "").rows(), "_delivery_count")
    };
    for _ in 0..3 {
        assert_eq!(counts(&["--no-commit", "--idle", "0s"]), [2, 1]);
    }
    assert_eq!(counts(&["--max-rows", "1"]), [2]);
    assert_eq!(counts(&["--max-rows", "1"]), [1]);
}
