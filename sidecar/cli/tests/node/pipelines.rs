//! Pipelines with the command line, consumers and the node's cleanup. `runnel-pipeline` tests their logic.

use std::{fs, path::Path};

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_definition_sees_only_later_rows_and_keeps_their_offsets() {
    let node = TestNode::with_stream(1);
    node.write(tens(1)).await;
    node.sql("even := rows -> (filter by n % 2 = 0)  kept := even -> (project n * 10 as n) -> (store stream)");
    node.sql("renumbered := even -> (partition by const partitions = 1) -> (store stream)");
    node.write([numbers(10..15)]).await;
    node.await_pipelines();

    let kept = node.sql("(scan all from kept)");
    assert_eq!(column(&kept, "offset"), [10, 12, 14]);
    assert_eq!(column(&kept, "n"), [100, 120, 140]);
    assert_eq!(column(&node.sql("(scan all from renumbered)"), "offset"), [0, 1, 2]);
    node.try_sql("(scan all from even)").fails_with("not stored");
    node.sql("CREATE TOPIC t WITH ('table' = 'kept')");
    assert_eq!(
        column(&node.run(&["consume", "--topic", "t", "--group", "g"], "").rows(), "_offset"),
        [10, 12, 14]
    );
}

#[tokio::test]
async fn definitions_wait_for_their_parent_and_carry_the_columns_that_it_gains() {
    let node = TestNode::start();
    let ran = node.pipeline(
        "p",
        "latest := big -> (store table by device)\nbig := rows -> (filter by n > 0)",
        "",
    );
    assert!(ran.succeeded && ran.stderr.contains("waiting for stream"), "{ran:?}");
    node.write([numbers(0..3)]).await;
    node.await_pipelines();
    node.run(&["write", "db.rows"], "time,device,n,note\n9,d2,9,new\n").rows();
    node.await_pipelines();

    let notes: Vec<_> = node
        .sql("(scan all from latest)")
        .iter()
        .map(|row| json!([row["n"], row["note"]]))
        .collect();
    assert_eq!(notes, [json!([1, null]), json!([9, "new"])]);
}

#[tokio::test]
async fn the_space_of_a_deleted_stream_and_of_read_changes_comes_back() {
    fn bytes_in(path: &Path) -> u64 {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        entries
            .map(|entry| {
                entry.metadata().map_or(0, |metadata| metadata.len()) + bytes_in(&entry.path())
            })
            .sum()
    }
    let node = TestNode::start();
    node.run(&["bench", "--rows", "1"], "").rows();
    node.sql("passing := bench.rows -> (filter by true)");
    node.run(&["bench", "--rows", "3000000"], "").rows();
    node.await_pipelines();
    node.sql("delete(passing); delete(bench.rows)");
    // Of about 620 MB, only the open segment of each retention class stays.
    eventually(|| bytes_in(&node.folder().join("fjall/keyspaces")) < 270_000_000);
}

#[test]
fn pipelines_that_read_each_other_can_be_deleted() {
    let node = TestNode::with_stream(1);
    let pipeline = |name, definition| {
        manifest(
            "Pipeline",
            name,
            &format!("database: db, deletionPolicy: Delete, definition: '{definition}'"),
        )
    };
    let both = [pipeline("p", "a := rows  c := b"), pipeline("q", "b := a")].join("---\n");
    node.run(&["apply", "-f", "-"], &*both).rows();
    assert_eq!(node.sql("SHOW STREAMS").len(), 4);
    node.run(&["delete", "-f", "-"], both).rows();
    assert_eq!(node.sql("SHOW STREAMS").len(), 1);
}

#[test]
fn topics_are_written_and_queried_and_broken_json_fails_alone() {
    let node = TestNode::start();
    node.sql(
        r#"raw := (topic partitions = 2 retention = 1d)
        parsed := (kafka in partitions 1) -> (project json_int("n", val) as n) -> (kafka out)"#,
    );
    // The values are {"n":1}, {"n" and {"n":3}, in base64.
    let records = "time,val\n1,eyJuIjoxfQ==\n2,eyJuIg==\n3,eyJuIjozfQ==\n";
    for name in ["db.raw", "db.parsed"] {
        node.run(&["write", name], records).rows();
        node.run(&["write", name], "other\n1\n").fails_with("only the columns");
    }
    node.await_lines("(scan all from parsed)", "0,1,1 2,3,3");
    assert!(node.shown("parsed", "LastError").as_str().unwrap().contains("not valid JSON"));
    assert_eq!(
        [
            node.shown("parsed", "RowsIn"),
            node.shown("parsed", "FailedRows"),
            node.shown("raw", "RowsIn")
        ],
        [3, 1, 3]
    );
    assert_eq!(
        node.lines("(scan all from raw) -> (limit 1) -> (project key, to_string(val))"),
        [r#"1,null,{"n":1}"#]
    );
    node.try_sql("x := (topic partitions = 1) -> (store stream)").fails_with("nothing can follow");
}

#[tokio::test]
async fn a_waiting_definition_gets_what_an_unstored_parent_gave_meanwhile() {
    let node = TestNode::start();
    node.declare_source("src", "");
    node.sql("passing := src -> (filter by true)  brief := src -> (store stream retention 1ms)");
    node.pipeline("p", "both := (union passing, later) -> (store stream)", "");
    node.write_source("src", "1,a,x,1");
    node.await_pipelines();
    // Once this row has expired, cleanup has run, and has had its chance to trim that of `passing`.
    eventually(|| node.shown("brief", "Rows") == 0);
    node.declare_source("later", "");
    node.await_lines("(scan all from both)", "0,1,a,x,1");
}
