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
    assert_eq!(
        (column(&kept, "offset"), column(&kept, "n")),
        (vec![10, 12, 14], vec![100, 120, 140])
    );
    assert_eq!(column(&node.sql("(scan all from renumbered)"), "offset"), [0, 1, 2]);
    node.try_sql("(scan all from even)").fails_with("not stored");
    node.sql("CREATE TOPIC t WITH ('table' = 'kept')");
    assert_eq!(
        column(&node.run(&["consume", "--topic", "t", "--group", "g"], "").rows(), "_offset"),
        [10, 12, 14]
    );
}

#[tokio::test]
async fn a_key_is_held_once_however_the_input_is_partitioned() {
    let node = TestNode::with_stream(4);
    node.sql(
        "by_digit := rows -> (aggregate count(*) as rows, sum(n) as total by n % 10 as digit)",
    );
    node.sql("overall := rows -> (aggregate max(n) as top)  changes := by_digit -> (store stream)");
    node.write(tens(10)).await;
    node.await_pipelines();

    assert_eq!(sorted(column(&node.sql("(scan all from by_digit)"), "digit")), sorted(0..10));
    let three =
        json!({"event_time": "1970-01-01T00:00:00.093Z", "digit": 3, "rows": 10, "total": 480});
    assert_eq!(node.sql("(get 3 from by_digit)"), [three]);
    assert_eq!(column(&node.sql("(scan all from overall)"), "top"), [99]);
    assert!(
        column(&node.sql("(scan all from changes) -> (filter by digit = 3)"), "total")
            .ends_with(&[480])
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
async fn a_failed_row_is_counted_and_the_rest_go_on() {
    let node = TestNode::with_stream(1);
    node.sql("inverse := rows -> (project 100 / n as n) -> (store stream)");
    node.write([numbers([5, 0, 10])]).await;
    node.await_pipelines();
    assert_eq!(column(&node.sql("(scan all from inverse)"), "n"), [20, 10]);
    assert_eq!(node.sql("SHOW STREAMS")[0]["FailedRows"], 1);
}

#[tokio::test]
async fn a_bad_or_incompatible_edit_leaves_the_last_good_version_running() {
    let node = TestNode::with_stream(1);
    node.pipeline("p", "t := rows -> (filter by n < 5) -> (aggregate sum(n) as s)", "").rows();
    node.write(tens(1)).await;
    node.await_pipelines();

    node.pipeline("p", "\nt := rows -> (aggregate sum(nn) as s)", "")
        .fails_with("line 2, column 29: there is no column");
    node.pipeline("p", "t := rows -> (aggregate max(n) as s)", "")
        .fails_with("cannot be edited like this");
    node.pipeline("p", "a := b -> (store stream)\nb := a -> (store stream)", "")
        .fails_with("would read its own output");
    node.write([numbers([1, 100])]).await;
    node.await_pipelines();
    node.pipeline("p", "t := rows -> (filter by n > 5) -> (aggregate sum(n) as s)", "").rows();
    node.write([numbers([1, 100])]).await;
    node.await_pipelines();
    assert_eq!(column(&node.sql("(scan all from t)"), "s"), [111]);
}

#[tokio::test]
async fn a_paused_or_deleted_pipeline_resumes_where_it_stopped() {
    let node = TestNode::with_stream(2);
    let definition = "t := rows -> (aggregate count(*) as rows)";
    node.pipeline("p", definition, "paused: true").rows();
    node.write(tens(1)).await;
    node.delete("Pipeline", "p", "definition: x").rows();
    node.write(tens(1)).await;
    assert!(node.sql("(scan all from t)").is_empty());

    node.pipeline("p", definition, "").rows();
    node.await_pipelines();
    assert_eq!(column(&node.sql("(scan all from t)"), "rows"), [20]);
}

#[tokio::test]
async fn deleting_is_refused_while_there_are_children_and_a_namesake_starts_empty() {
    let node = TestNode::with_stream(1);
    node.sql("a := rows -> (store table by device)  b := a -> (store stream)");
    node.write(tens(1)).await;
    node.await_pipelines();
    node.try_sql("delete(a)").fails_with("db.a is read by db.b");
    node.try_sql("a := rows -> (store stream)").fails_with("already defined otherwise");
    node.run(&["write", "db.a"], "n\n1\n").fails_with("db.a is the output of a definition");

    node.sql("delete(b); delete(a); a := rows -> (store table by device)");
    assert!(node.sql("(scan all from a)").is_empty());
}

#[tokio::test]
async fn the_space_of_a_deleted_stream_and_of_read_changes_comes_back() {
    fn bytes_in(path: &Path) -> u64 {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        entries
            .map(|entry| entry.metadata().map_or(0, |it| it.len()) + bytes_in(&entry.path()))
            .sum()
    }
    let node = TestNode::start();
    node.run(&["bench", "--rows", "1"], "").rows();
    node.sql("passing := bench.rows -> (filter by true)");
    node.run(&["bench", "--rows", "3000000"], "").rows();
    node.await_pipelines();
    node.sql("delete(passing); delete(bench.rows)");
    // Of about 620 MB, each class keeps its open generation.
    eventually(|| bytes_in(&node.folder().join("fjall/keyspaces")) < 270_000_000);
}

#[tokio::test]
async fn a_column_that_the_first_write_adds_is_waited_for_in_either_order() {
    for is_stream_first in [true, false] {
        let node = TestNode::start();
        let stream = || node.apply("Stream", "s", "database: db, table: rows").rows();
        if is_stream_first {
            stream();
        }
        assert_eq!(
            node.pipeline("p", "t := rows -> (aggregate sum(n) as s)", "").succeeded,
            !is_stream_first
        );
        stream();
        node.write(tens(1)).await;
        node.await_pipelines();
        assert_eq!(column(&node.sql("(scan all from t)"), "s"), [45]);
    }
}

#[tokio::test]
async fn a_retained_definition_keeps_its_output_but_does_not_hold_up_its_parents_deletion() {
    let node = TestNode::with_stream(2);
    node.pipeline("p", "t := rows -> (aggregate count(*) as rows)", "").rows();
    node.write(tens(1)).await;
    node.await_pipelines();
    let delete_stream = || node.delete("Stream", "rows", "table: rows, deletionPolicy: Delete");
    delete_stream().fails_with("db.rows is read by db.t");
    node.delete("Pipeline", "p", "definition: x").rows();
    delete_stream().rows();

    assert_eq!(column(&node.sql("(scan all from t)"), "rows"), [10]);
    node.run(&["write", "db.t"], "rows\n1\n").fails_with("is the output of a definition");
    assert!(node.sql("delete(t); SHOW STREAMS").is_empty());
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

#[tokio::test]
async fn backfill_reads_a_streams_old_rows_and_a_tables_current_ones_before_its_changes() {
    let node = TestNode::with_stream(3);
    node.sql("latest := rows -> (store table by device)  passing := rows -> (filter by true)");
    node.write(tens(2)).await;
    node.await_pipelines();
    node.sql("total := rows -> (backfill) -> (aggregate sum(n) as s)");
    node.sql("again := latest -> (backfill) -> (store table by n)  seen := latest -> (backfill) -> (aggregate count(*) as rows)");
    node.write([numbers([100])]).await;
    node.await_lines("(scan all from total)", "100,290");
    node.await_lines("(scan all from seen)", "100,8");
    node.await_pipelines();
    assert_eq!(column(&node.sql("(scan all from again)"), "n"), [13, 14, 15, 16, 17, 18, 19, 100]);
    node.try_sql("x := passing -> (backfill)").fails_with("needs a stored stream");
}

#[test]
fn a_union_that_waits_for_one_parent_misses_nothing_of_the_other_and_keeps_its_columns() {
    let node = TestNode::start();
    node.declare_source("a", "partitions: 2");
    node.write_source("a", "1,before,x,1");
    assert!(
        node.pipeline("p", "both := (union a, b) -> (store stream)", "")
            .stderr
            .contains("waiting for stream db.b")
    );
    node.write_source("a", "2,meanwhile,x,2");
    node.declare_source("b", "partitions: 3");
    node.write_source("b", "3,other,x,3");
    node.run(&["write", "db.a"], "time,id,n,note\n4,wider,4,new\n").rows();
    node.await_lines(
        "(scan all from both) -> (sort by n) -> (project id)",
        "2,meanwhile 3,other 4,wider",
    );
    node.pipeline("p", "both := (union a, b) -> (store stream)", "").rows();
    node.try_sql("delete(b)").fails_with("belongs to");
}

#[test]
fn topics_are_written_and_queried_and_broken_json_fails_alone() {
    let node = TestNode::start();
    node.sql(
        r#"raw := (topic partitions = 2 retention = 1d)
        parsed := (kafka in partitions 1) -> (project json_int("n", val) as n) -> (kafka out)"#,
    );
    // {"n":1}, {"n" and {"n":3}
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

#[test]
fn list_and_show_describe_what_is_defined() {
    let node = TestNode::with_stream(2);
    node.pipeline("p", "latest := rows -> (store table by device)  orphan := missing", "");
    assert_eq!(
        node.lines("list()"),
        ["db.latest,table,2", "db.orphan,waiting,null", "db.rows,stream,2"]
    );
    assert_eq!(node.lines(r#"list("^LA")"#), ["db.latest,table,2"]);
    node.try_sql(r#"list("(")"#).fails_with("column 6: this is not a usable regular expression");
    let shown =
        ["Definition", "Key", "Parents", "Owner", "State"].map(|it| node.shown("latest", it));
    assert_eq!(
        shown,
        [
            "latest := rows -> (store table by device)",
            "device",
            "db.rows",
            "Pipeline default/p",
            "running"
        ]
    );
    assert_eq!(
        [node.shown("rows", "Children"), node.shown("orphan", "State")],
        ["db.latest", "waiting"]
    );
    node.try_sql("show(lastest)")
        .fails_with(r#"column 6: there is no stream db.lastest; did you mean "db.latest"?"#);
}

#[tokio::test]
async fn a_waiting_definition_gets_what_an_unstored_parent_gave_meanwhile() {
    let node = TestNode::start();
    node.declare_source("src", "");
    node.sql("passing := src -> (filter by true)  brief := src -> (store stream retention 1ms)");
    node.pipeline("p", "both := (union passing, later) -> (store stream)", "");
    node.write_source("src", "1,a,x,1");
    node.await_pipelines();
    // Upkeep has then been round, and would have trimmed the row.
    eventually(|| node.shown("brief", "Rows") == 0);
    node.declare_source("later", "");
    node.await_lines("(scan all from both)", "0,1,a,x,1");
}

#[tokio::test]
async fn definitions_in_a_row_are_made_together() {
    let node = TestNode::with_stream(2);
    node.write(tens(1)).await;
    node.try_sql("all := rows -> (backfill)  one := all -> (filter by m > 0)")
        .fails_with("no column");
    node.sql("all := rows -> (backfill)  one := all -> (partition by const partitions 4) -> (store stream)");
    eventually(|| column(&node.sql("(scan all from one)"), "offset") == Vec::from_iter(0..10));
    assert_eq!(node.shown("one", "Partitions"), 4);
}
