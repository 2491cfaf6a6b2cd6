use crate::support::*;

const COUNTS: &str = "(aggregate count(*) as rows by site size = 10s window_cols = true)";
/// Enough devices for each of three partitions to get one.
const DEVICES: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];

fn from_each(time: i64, site: &str) -> String {
    DEVICES.map(|id| format!("{time},{id},{site},1")).join(" ")
}

#[test]
fn the_slowest_partition_holds_back_every_window_and_then_closes_those_of_silent_keys() {
    let mut node = TestNode::start();
    node.declare_source("src", "partitions: 3");
    node.sql(&format!("moved := src -> (filter by site != 'tick') -> (partition by site partitions = 5)  t := moved -> {COUNTS}"));
    node.write_source("src", &from_each(1_000, "north"));
    node.write_source("src", "90000,a,south,1");
    node.await_pipelines();
    node.restart();
    node.write_source("src", "2000,b,north,1");
    node.write_source("src", &from_each(11_000, "tick"));
    node.await_lines("(scan all from t)", "2000,0,10000,north,13");

    node.write_source("src", "3000,c,north,1");
    eventually(|| node.shown("t", "LateRows") == 1);
    assert_eq!(node.shown("t", "ClosedBefore"), "1970-01-01T00:00:10Z");
}

#[test]
fn an_idle_partition_stops_holding_the_watermark_and_the_wall_clock_may_close_the_last_window() {
    let node = TestNode::start();
    let watermark = |more: &str| {
        format!("partitions: 3, watermark: {{lateness: 0s, idleTimeout: 200ms, {more}}}")
    };
    node.declare_source("src", &watermark(""));
    node.sql(&format!("t := src -> {COUNTS}"));
    node.write_source("src", "1000,a,north,1 19900,a,north,1");
    node.await_lines("(scan all from t)", "1000,0,10000,north,1");
    node.declare_source("src", &watermark("advanceWhenIdle: true"));
    node.await_lines("(scan all from t)", "1000,0,10000,north,1 19900,10000,20000,north,1");
}

#[test]
fn on_one_partition_the_order_alone_decides_what_is_late_and_a_wild_clock_moves_nothing() {
    let node = TestNode::start();
    node.declare_source("src", "");
    let definition = format!("t := src -> {COUNTS}");
    node.pipeline("p", &definition, "paused: true").rows();
    for rows in ["2200-01-01,a,x,1", "1000,a,x,1", "11000,a,x,1 2000,a,x,1", "3000,a,x,1"] {
        node.write_source("src", rows);
    }
    node.pipeline("p", &definition, "").rows();
    node.await_lines("(scan all from t)", "2000,0,10000,x,2");
    assert_eq!(node.shown("t", "LateRows"), 1);
}

#[tokio::test]
async fn backfill_makes_no_row_late_through_a_rollup() {
    let node = TestNode::start();
    node.declare_rows("partitions: 3, watermark: {lateness: 0s}");
    node.write((0..20).map(|batch| numbers(batch * 5_000..batch * 5_000 + 5_000))).await;
    node.write([numbers(200_000..200_007)]).await;
    node.sql("seconds := rows -> (backfill) -> (aggregate count(*) as rows by n % 3 size = 1s store = false) -> (aggregate sum(rows) size = 50s window_cols true)");
    node.await_lines("(scan all from seconds)", "49999,0,50000,50000 99999,50000,100000,50000");
    assert_eq!(node.shown("seconds", "LateRows"), 0);
}
