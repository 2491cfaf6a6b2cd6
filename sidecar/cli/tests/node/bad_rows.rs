//! Writes whose bad rows are set aside, and the stream `_rejected` that they go to.

use arrow::array::record_batch;
use futures::{TryStreamExt, stream};

use crate::{
    flight::{connect, frames},
    forwarding::forwarder,
    input_protocols::Target,
    secured::*,
    support::*,
};

const CSV: &str = "device,n\na,1\nb,many\nc,3,4\nd,5\n";
const SET_ASIDE: [&str; 4] = ["write", "db.rows", "--bad-rows", "set-aside"];
const REJECTED: &str = "(scan all from _rejected)";

fn rejected_count(node: &TestNode) -> usize {
    node.sql(REJECTED).len()
}

#[test]
fn the_command_stores_the_good_rows_and_a_definition_can_read_the_others() {
    let node = TestNode::with_stream(2);
    node.sql("texts := _rejected -> (project source, reason, row) -> (store stream)");
    node.run(&["write", "db.rows"], CSV).fails_with("line ");

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rows.csv");
    std::fs::write(&file, CSV).unwrap();
    let dry = node.run(&[&SET_ASIDE[..], &[file.to_str().unwrap(), "--dry-run"]].concat(), "");
    assert!(dry.stdout.contains("2 rows would be set aside:\n  line 3, column"), "{}", dry.stdout);
    for listing in ["SHOW STREAMS", "list()"] {
        assert_eq!(node.sql(listing).len(), 2, "{listing}");
    }
    assert_eq!(node.shown("_rejected", "Rows"), 0);

    let wrote = node.run(&SET_ASIDE, CSV);
    assert!(wrote.stderr.contains("wrote 2 rows to db.rows, and set 2 aside in db._rejected"));
    assert_eq!(sorted(node.stored()), [1, 5]);
    assert_eq!(node.sql("SHOW STREAMS")[0]["Stream"], "db._rejected");
    let texts = || node.sql("(scan all from texts)");
    eventually(|| texts().len() == 2);
    for (found, row) in texts().iter().zip([r#"{"device":"b","n":"many"}"#, r#"{"text":"c,3,4"}"#])
    {
        assert_eq!(
            [&found["source"], &found["reason"], &found["row"]],
            ["db.rows", "invalid", row]
        );
    }
    node.run(&["write", "db._rejected"], "row\nx\n").fails_with("can only be read");
}

#[tokio::test]
async fn every_protocol_follows_the_streams_setting_on_a_node_and_through_a_forwarder() {
    let targets = Target::both();
    let node = &targets[0].node;
    node.declare_rows("input: {badRows: set-aside}");
    let batch = record_batch!(("n", Float64, [7.0, 0.5])).unwrap();
    for (target, round) in targets.iter().zip(1..) {
        assert!(target.post("rows?bad-rows=refuse", CSV).contains("line "));
        let answer = target.post("rows", CSV);
        assert!(
            answer.starts_with(r#"{"rows":2,"#) && answer.contains(r#""set_aside_rows":2"#),
            "{answer}"
        );

        let mut writer = target.node.client().await.writer();
        writer.send("db.rows", &batch).await.unwrap();
        writer.flush().await.unwrap();
        assert_eq!(writer.set_aside_rows(), 1);

        let times = record_batch!(
            ("time", Utf8, ["2024-05-01", "soon", "2024-05-02"]),
            ("n", Float64, [8.0, 9.0, 0.5])
        );
        let frames = frames(&["db", "rows"], vec![times.unwrap()]).await.into_iter().map(Ok);
        let replies = connect(&target.node).await.do_put(stream::iter(frames)).await.unwrap();
        let replies: Vec<_> = replies.try_collect().await.unwrap();
        assert_eq!(replies[0].app_metadata, r#"{"set_aside_rows":2}"#);

        eventually(|| rejected_count(node) == 5 * round && node.stored().len() == 4 * round);
    }
    assert_eq!(sorted(node.stored()), [1, 1, 5, 5, 7, 7, 8, 8]);
}

#[test]
fn a_forwarder_that_has_never_reached_its_cluster_loses_no_row() {
    let mut cluster = TestNode::with_stream(1);
    cluster.stop();
    let mut forwarder = forwarder(&cluster, &[]);
    // Only the node knows that 2.5 does not fit.
    let wrote = forwarder.run(&SET_ASIDE, format!("{CSV}e,2.5\n"));
    assert!(wrote.stderr.contains("set 2 aside"), "{}", wrote.stderr);
    forwarder.restart();
    cluster.restart();
    eventually(|| rejected_count(&cluster) == 3 && cluster.stored() == [1, 5]);
}

#[test]
fn a_resumed_write_sets_each_row_aside_once() {
    let node = TestNode::with_stream(3);
    let line = |n| if n % 1_000 == 0 { "d,1,2\n".into() } else { format!("d{},{n}\n", n % 7) };
    let rows: String = (1..=20_000).map(line).collect();
    let start = format!(
        "time,device,n\n{}",
        rows.lines().map(|row| format!("2024-05-01,{row}\n")).collect::<String>()
    );
    // A name that appears twice is a fault of the whole input, and stops the first write.
    let failed = node.run(&SET_ASIDE, format!("{start}time,n,n\n2024-05-01,1,1\n"));
    let token = failed.stderr.rsplit_once("--resume ").unwrap().1.trim();
    let resumed = node.run(&[&SET_ASIDE[..], &["--resume", token]].concat(), start);
    assert!(
        resumed.stderr.contains("wrote 19980 rows to db.rows, and set 20 aside"),
        "{}",
        resumed.stderr
    );
    assert_eq!((node.stored().len(), rejected_count(&node)), (19_980, 20));
}

#[test]
fn setting_aside_needs_no_grant_on_rejected_and_reading_needs_one_that_names_it() {
    let node = Secured::start();
    node.declare_rows("");
    node.user("ada", &granting("SELECT, INSERT", "*"));
    node.run_as("ada", &SET_ASIDE, CSV).rows();
    node.sql_as("ada", REJECTED).fails_with("lacks SELECT on db._rejected");
    assert_eq!(node.sql_as("ada", "SHOW STREAMS").rows().len(), 1);

    node.user("ada", &granting("SELECT", "_rejected"));
    assert_eq!(node.sql_as("ada", REJECTED).rows().len(), 2);
    node.run_as("ada", &SET_ASIDE, CSV).fails_with("lacks INSERT on db.rows");
}
