//! When windows close, and which rows are late.

use runnel_proto::StreamDeclaration;

use super::node::{Node, numbers, rows, source};

const COUNTS: &str =
    "t := src -> (aggregate count(*) as rows by site size = 10s window_cols = true)";

#[tokio::test]
async fn an_idle_partition_stops_holding_the_watermark_and_the_wall_clock_may_close_the_last_window()
 {
    let node = Node::start().await;
    let source = |advances| StreamDeclaration {
        watermark_lateness: "0s".into(),
        watermark_idle_timeout: "200ms".into(),
        watermark_advance_when_idle: Some(advances),
        ..source("src", 3)
    };
    node.declare_stream(source(false)).await;
    node.sql(COUNTS).await;
    node.write_source("src", "1000,a,north,1 19900,a,north,1").await;
    node.await_lines("(scan all from t)", "1000,0,10000,north,1").await;
    node.declare_stream(source(true)).await;
    node.await_lines("(scan all from t)", "1000,0,10000,north,1 19900,10000,20000,north,1").await;
}

#[tokio::test]
async fn with_late_drop_the_order_alone_decides_what_is_late_and_a_far_future_time_moves_nothing() {
    let counts = COUNTS.replace("size", "late = drop size");
    let node = Node::start().await;
    node.declare_stream(source("src", 1)).await;
    node.paused_pipeline(&counts).await;
    let in_the_year_2200 = "7258118400000,a,x,1";
    for rows in [in_the_year_2200, "1000,a,x,1", "11000,a,x,1 2000,a,x,1", "3000,a,x,1"] {
        node.write_source("src", rows).await;
    }
    node.pipeline(&counts).await.unwrap();
    node.await_lines("(scan all from t)", "2000,0,10000,x,2").await;
    assert_eq!(node.shown("t", "LateRows").await, 1);
    let rejected = node.sql("(scan all from _rejected)").await;
    assert_eq!([&rejected[0]["source"], &rejected[0]["reason"]], ["db.t", "late"]);
    assert!(rejected[0]["row"].as_str().unwrap().contains("1970-01-01T00:00:03Z"), "{rejected:?}");
}

#[tokio::test]
async fn a_window_stays_open_for_its_lateness() {
    let node = Node::start().await;
    node.declare_stream(source("src", 1)).await;
    node.sql("slow := src -> (aggregate sum(n) as s size = 10s lateness = 5s window_cols = true)")
        .await;
    for input in ["1000,a,x,1 12000,b,x,2", "6000,c,x,10"] {
        node.write_source("src", input).await;
        node.await_pipelines().await;
        assert!(node.sql("(scan all from slow)").await.is_empty());
    }
    node.write_source("src", "15999,e,x,0").await;
    node.await_lines("(scan all from slow)", "6000,0,10000,11").await;
}

#[tokio::test]
async fn backfill_makes_no_row_late_through_a_rollup() {
    let node = Node::start().await;
    node.declare_stream(StreamDeclaration { watermark_lateness: "0s".into(), ..rows(3) }).await;
    node.write((0..20).map(|batch| numbers(batch * 5_000..batch * 5_000 + 5_000))).await;
    node.write([numbers(200_000..200_007)]).await;
    node.sql(
        "seconds := rows -> (backfill)
            -> (aggregate count(*) as rows by n % 3 size = 1s store = false)
            -> (aggregate sum(rows) size = 50s window_cols true)",
    )
    .await;
    node.await_lines("(scan all from seconds)", "49999,0,50000,50000 99999,50000,100000,50000")
        .await;
    assert_eq!(node.shown("seconds", "LateRows").await, 0);
}

#[tokio::test]
async fn a_fast_clock_moves_the_watermark_only_to_its_arrival() {
    let node = Node::start().await;
    node.declare_stream(source("src", 1)).await;
    node.sql("t := src -> (aggregate count(*) size = 1ms late = drop)").await;
    let now_ms = || node.cluster.handles.env.unix_nanos() / 1_000_000;
    node.write_source("src", &format!("{},fast,x,1", now_ms() + 600_000)).await;
    node.write_source("src", &format!("{},healthy,x,1", now_ms())).await;
    node.await_pipelines().await;
    assert_eq!(node.shown("t", "LateRows").await, 0);
}

#[tokio::test]
async fn the_watermark_follows_a_time_that_a_parent_takes_from_the_payload() {
    let node = Node::start().await;
    node.declare_stream(source("src", 1)).await;
    node.sql(&format!(
        "timed := src -> (project to_timestamp(n) as event_time, site) {}",
        COUNTS.replace("src", "timed").replace("size", "late = drop size")
    ))
    .await;
    for rows in ["900000,a,x,1000", "900001,a,x,2000", "900002,a,x,11000"] {
        node.write_source("src", rows).await;
        node.await_pipelines().await;
    }
    node.await_lines("(scan all from t)", "2000,0,10000,x,2").await;
}

#[tokio::test]
async fn a_device_that_stops_raises_an_alert_by_the_wall_clock() {
    let node = Node::start().await;
    node.declare_stream(source("src", 2)).await;
    node.sql(
        "t := src -> (alert when silent by id for = 300ms)
            -> (project to_timestamp(0) as event_time, id, state) -> (store table by id, state)",
    )
    .await;
    node.write_source("src", "1,a,x,1").await;
    node.await_lines("(scan all from t)", "0,a,firing").await;
    node.write_source("src", "2,a,x,1").await;
    node.await_lines("(scan all from t)", "0,a,firing 0,a,resolved").await;
}

#[tokio::test]
async fn a_row_that_was_read_from_rejected_never_returns_there() {
    let node = Node::start().await;
    node.declare_stream(source("src", 1)).await;
    node.sql(
        "t := src -> (project 1 / n) -> (store stream)
        unstored := _rejected -> (backfill) -> (project len(row) as length)
        repair := unstored -> (project length / (length - length)) -> (store stream)",
    )
    .await;
    node.write_source("src", "1,a,x,0").await;
    node.await_pipelines().await;
    assert_eq!(node.shown("repair", "FailedRows").await, 1);
    assert_eq!(node.sql("(scan all from _rejected)").await.len(), 1);
}
