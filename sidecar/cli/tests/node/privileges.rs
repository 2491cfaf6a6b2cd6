//! What a logged-in user may read, write and see, and which user a consumer group belongs to.

use std::time::Duration;

use futures::StreamExt;
use runnel_client::{Consumer, Reason};
use serde_json::json;

use crate::{secured::*, support::*};

/// A node with the streams `db.rows` and `db.payroll`, a live topic `t` on both, and the user `ada`,
/// who may read only `db.rows`.
fn node_with_ada(topic_fields: &str) -> Secured {
    let node = Secured::start();
    node.declare_rows("partitions: 2");
    node.declare_source("payroll", "");
    node.apply("Topic", "t", &format!("mode: live, {topic_fields}")).rows();
    node.user("ada", &granting("SELECT", "rows"));
    node
}

/// Consumes all that there is, and returns the sorted values of `n`.
async fn drained(consumer: &mut Consumer) -> Vec<i64> {
    sorted(numbers_in(&drain(consumer).await))
}

async fn poll_error(consumer: &mut Consumer) -> Reason {
    consumer.poll(Duration::ZERO).await.unwrap_err().reason()
}

#[tokio::test]
async fn what_a_user_may_not_read_is_skipped_and_counted_from_its_next_poll() {
    let node = node_with_ada("");
    let mut consumer = node.consumer_as("ada", "g", "t").await.unwrap();
    node.write([numbers(0..3)]).await;
    node.write_source("payroll", "1,a,x,100 2,b,x,101");
    assert_eq!(drained(&mut consumer).await, [0, 1, 2]);

    node.user("ada", &granting("SELECT", "payroll"));
    node.write([numbers(3..7)]).await;
    node.write_source("payroll", "3,a,x,102");
    assert_eq!(drained(&mut consumer).await, [100, 101, 102], "the skipped rows come after all");

    let figures = node.subscription("g");
    assert_eq!(
        ["SkippedRows", "CommittedRows", "LagRows"].map(|name| figures[name].as_u64().unwrap()),
        [4, 6, 0]
    );
    consumer.seek("earliest").await.unwrap();
    assert_eq!(drained(&mut consumer).await, [100, 101, 102]);
}

#[tokio::test]
async fn a_late_grant_delivers_the_rows_of_a_table_that_were_skipped() {
    let node = node_with_ada("");
    node.sql("latest := payroll -> (store table by id)");
    node.write_source("payroll", "1,a,x,100 2,b,x,101");
    node.await_pipelines();
    node.sql("CREATE TOPIC late WITH ('mode' = 'live', 'table' = 'latest')");
    let mut consumer = node.consumer_as("ada", "late", "late").await.unwrap();
    assert!(drained(&mut consumer).await.is_empty());
    node.write_source("payroll", "3,c,x,102");
    node.await_pipelines();
    assert!(drained(&mut consumer).await.is_empty());

    node.user("ada", &granting("SELECT", "latest"));
    assert_eq!(drained(&mut consumer).await, [100, 101, 102]);
}

#[tokio::test]
async fn a_snapshot_ends_past_skipped_streams_tables_and_samples() {
    let node = node_with_ada("");
    node.sql("latest := payroll -> (store table by id)");
    node.write([numbers(0..1)]).await;
    node.write_source("payroll", "1,a,x,100 2,b,x,101");
    node.await_pipelines();
    node.sql("CREATE TOPIC plain; CREATE TOPIC sampled WITH ('processor' = 'changing-value-sampling-processor')");
    for topic in ["plain", "sampled"] {
        let read = node.run_as("ada", &["consume", "--topic", topic, "--group", topic], "").rows();
        assert_eq!(column(&read, "n"), [0]);
        let figures = node.subscription(topic);
        assert_eq!((&figures["State"], &figures["SkippedRows"]), (&json!("Completed"), &json!(4)));
    }
}

#[tokio::test]
async fn with_report_the_poll_fails_and_progress_stays_until_the_grant_comes() {
    let node = node_with_ada("ifNoPrivileges: report");
    let mut consumer = node.consumer_as("ada", "g", "t").await.unwrap();
    node.write([numbers(0..2)]).await;
    node.write_source("payroll", "1,a,x,100");
    let error = consumer.poll(Duration::ZERO).await.unwrap_err();
    assert!(error.to_string().contains("lacks SELECT on db.payroll"), "{error}");
    assert_eq!(node.sql_as("ada", "SHOW SUBSCRIPTIONS DETAILS").rows()[0]["LagRows"], 3);

    node.user("ada", &granting("SELECT", "*"));
    assert_eq!(drained(&mut consumer).await, [0, 1, 100]);
}

#[tokio::test]
async fn a_revocation_reaches_a_waiting_poll_an_open_writer_and_a_running_query() {
    let node = node_with_ada("table: rows, ifNoPrivileges: report");
    node.user("ada", &granting("SELECT, INSERT", "*"));
    let client = node.client_as("ada").await;
    let mut writer = client.writer();
    let mut consumer = node.consumer_as("ada", "g", "t").await.unwrap();
    for batch in 0..40 {
        writer.send("db.big", &numbers(batch * 50_000..(batch + 1) * 50_000)).await.unwrap();
    }
    writer.flush().await.unwrap();
    // The query gets a connection of its own, because its unread pages fill the HTTP/2 window.
    let mut pages = Box::pin(
        node.client_as("ada").await.execute("(scan all from db.big)", None).await.unwrap(),
    );
    pages.next().await.unwrap().unwrap();
    let waiting = tokio::spawn(async move { consumer.poll(WAIT_LIMIT).await });
    tokio::task::yield_now().await;

    node.user("ada", "");

    assert_eq!(waiting.await.unwrap().unwrap_err().reason(), Reason::PermissionDenied);
    writer.send("db.big", &numbers(0..1)).await.unwrap();
    assert_eq!(writer.flush().await.unwrap_err().reason(), Reason::PermissionDenied);
    let last = pages.collect::<Vec<_>>().await.pop().unwrap();
    assert_eq!(last.unwrap_err().reason(), Reason::PermissionDenied);
}

#[test]
fn insert_may_create_a_stream_but_not_read_it_and_select_cannot_write() {
    let node = node_with_ada("");
    node.user("bob", &granting("INSERT", "new"));
    node.run_as("bob", &["write", "db.new"], "n\n1\n").rows();
    node.sql_as("bob", "(scan all from new)").fails_with("lacks SELECT on db.new");
    node.run_as("bob", &["write", "db.newer"], "n\n1\n").fails_with("lacks INSERT on db.newer");
    node.run_as("ada", &["write", "db.rows"], "n\n1\n").fails_with("lacks INSERT on db.rows");
    assert_eq!(node.sql("SHOW STREAMS").len(), 3);

    node.pipeline("hidden", "copy := rows -> (store stream)", "").rows();
    node.user("bob", &granting("INSERT", "*"));
    node.run_as("bob", &["write", "db.copy"], "n\n1\n").fails_with("is the output of a definition");
}

#[tokio::test]
async fn no_listing_or_hint_names_what_a_user_may_not_see() {
    let node = node_with_ada("");
    node.user("ada", "grants: [{privileges: [SELECT], database: db, table: rows}, {privileges: [SELECT], database: db, table: payrol}]");
    node.user("payroll-clerk", "");
    node.sql("CREATE TOPIC payroll; payroll_copy := rows -> (store stream)");
    let _others = node.consumer("payroll", "t").await;
    let _own = node.consumer_as("ada", "g", "t").await.unwrap();

    for listing in [
        "SHOW TOPICS",
        "SHOW SUBSCRIPTIONS DETAILS",
        "SHOW STREAMS",
        "SHOW USERS",
        "list()",
        "show(rows)",
    ] {
        let rows = node.sql_as("ada", listing).rows();
        assert!(rows.len() == 1 && !rows[0].to_string().contains("payroll"), "{listing}: {rows:?}");
    }
    let mistakes =
        ["(scan all from payrol)", "DESCRIBE payrol", "show(payrol)", "SHOW TOPIC payrol"];
    let errors = mistakes.map(|text| node.sql_as("ada", text).stderr);
    let joining = node.consumer_as("ada", "g", "payrol").await.unwrap_err().to_string();
    for error in errors.iter().chain([&joining]) {
        assert!(error.contains("there is no") && !error.contains("payroll"), "{error}");
    }
    node.sql_as("ada", "DESCRIBE rowz").fails_with(r#"did you mean "db.rows"?"#);
    let [existing, absent] = ["payroll", "nothing"].map(|name| {
        node.sql_as("ada", &format!("(scan all from {name})")).stderr.replace(name, "")
    });
    assert_eq!(existing, absent);
}

#[tokio::test]
async fn the_first_consumer_binds_a_group_until_its_subscriptions_are_dropped() {
    let mut node = node_with_ada("");
    node.user("bob", "");
    node.consumer_as("ada", "g", "t").await.unwrap().close().await.unwrap();
    node.run(&["apply", "-f", "-"], user_manifest("ada", "another", "")).rows();
    node.user("ada", "");
    node.restart();
    for other in ["bob", "root"] {
        let error = node.consumer_as(other, "g", "t").await.unwrap_err();
        assert!(error.to_string().contains("bound to another user"), "{error}");
    }
    let mut first = node.consumer_as("ada", "g", "t").await.unwrap();

    node.sql(&format!("DROP SUBSCRIPTION {}", node.subscription("g")["SubscriptionID"]));
    let _second = node.consumer_as("bob", "g", "t").await.unwrap();
    assert_eq!(poll_error(&mut first).await, Reason::PermissionDenied);
}

#[tokio::test]
async fn a_declared_group_follows_its_user_and_keeps_the_last_one() {
    let node = node_with_ada("");
    node.user("bob", "");
    node.apply("ConsumerGroup", "g", "topics: [t]").rows();
    let mut of_root = node.consumer("g", "t").await;
    let error = node.consumer_as("ada", "g", "t").await.unwrap_err();
    assert!(error.to_string().contains("spec.user"), "{error}");

    node.apply("ConsumerGroup", "g", "topics: [t], user: ada").rows();
    assert_eq!(poll_error(&mut of_root).await, Reason::PermissionDenied);
    node.delete("ConsumerGroup", "g", "topics: [t]").rows();
    assert_eq!(
        node.consumer_as("bob", "g", "t").await.unwrap_err().reason(),
        Reason::PermissionDenied
    );
    node.consumer_as("ada", "g", "t").await.unwrap();
}

#[tokio::test]
async fn a_group_that_a_user_took_for_itself_is_not_handed_to_another_with_its_rows_used_up() {
    let node = node_with_ada("");
    node.user("bob", "");
    node.write([numbers(0..2)]).await;
    assert!(drained(&mut node.consumer_as("bob", "g", "t").await.unwrap()).await.is_empty());

    node.apply("ConsumerGroup", "g", "topics: [t], user: ada")
        .fails_with(r#"user "bob" has been consuming"#);
    node.sql(&format!("DROP SUBSCRIPTION {}", node.subscription("g")["SubscriptionID"]));
    node.apply("ConsumerGroup", "g", "topics: [t], user: ada").rows();
    assert_eq!(drained(&mut node.consumer_as("ada", "g", "t").await.unwrap()).await, [0, 1]);
}
