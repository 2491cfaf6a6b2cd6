//! Watermarks across a restart. `runnel-pipeline` tests the logic of windows.

use crate::support::*;

const COUNTS: &str = "(aggregate count(*) as rows by site size = 10s window_cols = true)";
/// Enough devices for each of three partitions to get one.
const DEVICES: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];

/// A row from each device, and so one in each partition.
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
    node.await_lines("(scan all from t)", "3000,0,10000,north,14");
    assert_eq!(node.shown("t", "ClosedBefore"), "1970-01-01T00:00:10Z");
}
