//! What definitions compute as they are made, edited, paused and deleted.

use arrow::array::record_batch;
use itertools::Itertools;
use runnel_proto::Reason;
use serde_json::json;

use super::node::{Node, assert_fails, numbers, source, stream, tens};

#[tokio::test]
async fn a_key_is_held_once_however_the_input_is_partitioned() {
    let node = Node::with_stream(4).await;
    node.sql(
        "by_digit := rows -> (aggregate count(*) as rows, sum(n) as total by n % 10 as digit)",
    )
    .await;
    node.sql("overall := rows -> (aggregate max(n) as top)  changes := by_digit -> (store stream)")
        .await;
    node.write(tens(10)).await;
    node.await_pipelines().await;

    let digits = node.column("(scan all from by_digit)", "digit").await;
    assert_eq!(digits.into_iter().sorted().collect_vec(), Vec::from_iter(0..10));
    let three =
        json!({"event_time": "1970-01-01T00:00:00.093Z", "digit": 3, "rows": 10, "total": 480});
    assert_eq!(node.sql("(get 3 from by_digit)").await, [three]);
    assert_eq!(node.column("(scan all from overall)", "top").await, [99]);
    let totals = node.column("(scan all from changes) -> (filter by digit = 3)", "total").await;
    assert!(totals.ends_with(&[480]));
}

#[tokio::test]
async fn a_failed_row_is_counted_and_the_others_go_on() {
    let node = Node::with_stream(1).await;
    node.sql("inverse := rows -> (project 100 / n as n) -> (store stream)").await;
    node.write([numbers([5, 0, 10])]).await;
    node.await_pipelines().await;
    assert_eq!(node.column("(scan all from inverse)", "n").await, [20, 10]);
    assert_eq!(node.shown("inverse", "FailedRows").await, 1);
    let rejected = node.sql("(scan all from _rejected)").await;
    assert_eq!([&rejected[0]["source"], &rejected[0]["reason"]], ["db.inverse", "failed"]);
}

#[tokio::test]
async fn a_bad_or_incompatible_edit_leaves_the_last_good_version_running() {
    let node = Node::with_stream(1).await;
    node.pipeline("t := rows -> (filter by n < 5) -> (aggregate sum(n) as s)").await.unwrap();
    node.write(tens(1)).await;
    node.await_pipelines().await;

    for (edit, cause) in [
        ("\nt := rows -> (aggregate sum(nn) as s)", "line 2, column 29: there is no column"),
        ("t := rows -> (aggregate max(n) as s)", "cannot be edited like this"),
        ("a := b -> (store stream)\nb := a -> (store stream)", "would read its own output"),
    ] {
        assert_fails(node.pipeline(edit).await, cause);
    }
    node.write([numbers([1, 100])]).await;
    node.await_pipelines().await;
    node.pipeline("t := rows -> (filter by n > 5) -> (aggregate sum(n) as s)").await.unwrap();
    node.write([numbers([1, 100])]).await;
    node.await_pipelines().await;
    assert_eq!(node.column("(scan all from t)", "s").await, [111]);
}

#[tokio::test]
async fn a_paused_or_deleted_pipeline_resumes_where_it_stopped() {
    let node = Node::with_stream(2).await;
    let definition = "t := rows -> (aggregate count(*) as rows)";
    node.paused_pipeline(definition).await;
    node.write(tens(1)).await;
    node.release_pipeline().await;
    node.write(tens(1)).await;
    assert!(node.sql("(scan all from t)").await.is_empty());

    node.pipeline(definition).await.unwrap();
    node.await_pipelines().await;
    assert_eq!(node.column("(scan all from t)", "rows").await, [20]);
}

#[tokio::test]
async fn deleting_is_refused_while_there_are_children_and_a_reused_name_starts_empty() {
    let node = Node::with_stream(1).await;
    node.sql("a := rows -> (store table by device)  b := a -> (store stream)").await;
    node.write(tens(1)).await;
    node.await_pipelines().await;
    assert_fails(node.try_sql("delete(a)").await, "db.a is read by db.b");
    assert_fails(node.try_sql("a := rows -> (store stream)").await, "already defined otherwise");
    assert_fails(node.try_write("a", numbers([1])).await, "db.a is the output of a definition");

    node.sql("delete(b); delete(a); a := rows -> (store table by device)").await;
    assert!(node.sql("(scan all from a)").await.is_empty());
}

#[tokio::test]
async fn a_column_that_the_first_write_adds_is_waited_for_in_either_order() {
    for (is_stream_first, reason) in [(true, Reason::Invalid), (false, Reason::WaitingForStream)] {
        let node = Node::start().await;
        if is_stream_first {
            node.declare_stream(stream("rows", 1, &[])).await;
        }
        let problem = node.pipeline("t := rows -> (aggregate sum(n) as s)").await.unwrap_err();
        assert_eq!(problem.reason, reason);
        node.declare_stream(stream("rows", 1, &[])).await;
        node.write(tens(1)).await;
        node.await_pipelines().await;
        assert_eq!(node.column("(scan all from t)", "s").await, [45]);
    }
}

#[tokio::test]
async fn a_retained_definition_keeps_its_output_but_does_not_hold_up_its_parents_deletion() {
    let node = Node::with_stream(2).await;
    node.pipeline("t := rows -> (aggregate count(*) as rows)").await.unwrap();
    node.write(tens(1)).await;
    node.await_pipelines().await;
    assert_fails(node.delete_stream("rows").await, "db.rows is read by db.t");
    node.release_pipeline().await;
    node.delete_stream("rows").await.unwrap();

    assert_eq!(node.column("(scan all from t)", "rows").await, [10]);
    let row = record_batch!(("rows", Int64, [1])).unwrap();
    assert_fails(node.try_write("t", row).await, "is the output of a definition");
    assert!(node.sql("delete(t); SHOW STREAMS").await.is_empty());
}

#[tokio::test]
async fn backfill_reads_a_streams_old_rows_and_a_tables_current_ones_before_its_changes() {
    let node = Node::with_stream(3).await;
    node.sql("latest := rows -> (store table by device)  passing := rows -> (filter by true)")
        .await;
    node.write(tens(2)).await;
    node.await_pipelines().await;
    node.sql("total := rows -> (backfill) -> (aggregate sum(n) as s)").await;
    node.sql(
        "again := latest -> (backfill) -> (store table by n)
        seen := latest -> (backfill) -> (aggregate count(*) as rows)",
    )
    .await;
    node.write([numbers([100])]).await;
    node.await_lines("(scan all from total)", "100,290").await;
    node.await_lines("(scan all from seen)", "100,7").await;
    node.await_pipelines().await;
    assert_eq!(node.column("(scan all from again)", "n").await, [13, 14, 15, 17, 18, 19, 100]);
    assert_fails(node.try_sql("x := passing -> (backfill)").await, "needs a stored stream");
}

#[tokio::test]
async fn a_union_that_waits_for_one_parent_misses_nothing_of_the_other_and_keeps_its_columns() {
    let node = Node::start().await;
    let definition = "both := (union a, b) -> (store stream)";
    node.declare_stream(source("a", 2)).await;
    node.write_source("a", "1,before,x,1").await;
    assert_fails(node.pipeline(definition).await, "waiting for stream db.b");
    node.write_source("a", "2,meanwhile,x,2").await;
    node.declare_stream(source("b", 3)).await;
    node.write_source("b", "3,other,x,3").await;
    let wider = record_batch!(
        ("time", Int64, [4]),
        ("id", Utf8, ["wider"]),
        ("n", Int64, [4]),
        ("note", Utf8, ["new"])
    );
    node.try_write("a", wider.unwrap()).await.unwrap();
    let query = "(scan all from both) -> (sort by n) -> (project id)";
    node.await_lines(query, "2,meanwhile 3,other 4,wider").await;
    node.pipeline(definition).await.unwrap();
    assert_fails(node.try_sql("delete(b)").await, "belongs to");
}

#[tokio::test]
async fn consecutive_definitions_are_made_together() {
    let node = Node::with_stream(2).await;
    node.write(tens(1)).await;
    let refused = node.try_sql("all := rows -> (backfill)  one := all -> (filter by m > 0)").await;
    assert_fails(refused, "no column");
    node.sql(
        "all := rows -> (backfill)
        one := all -> (partition by const partitions 4) -> (store stream)",
    )
    .await;
    node.await_pipelines().await;
    assert_eq!(node.column("(scan all from one)", "offset").await, Vec::from_iter(0..10));
    assert_eq!(node.shown("one", "Partitions").await, 4);
}

#[tokio::test]
async fn filters_tables_and_aggregates_give_the_results_that_were_worked_out_by_hand() {
    let node = Node::start().await;
    let north = "10,a,north,1 20,b,south,2 30,c,,3 40,d,north,4";
    let cases = [
        (
            r#"(filter by site == "north") -> (store stream)"#,
            north,
            "scan all",
            "0,10,a,north,1 3,40,d,north,4",
        ),
        (
            r#"(filter by site == "north") -> (partition by const partitions = 1) -> (store stream)"#,
            north,
            "scan all",
            "0,10,a,north,1 1,40,d,north,4",
        ),
        ("(store table by id)", "500,a,north,1 100,a,east,9", r#"get "a""#, "100,a,east,9"),
        (
            "(aggregate count(n), sum(n), max(n) as top, avg(n) by site)",
            "10,a,north,4 50,b,north,7 30,c,north, 60,f,west,",
            "scan all",
            "50,north,2,11,7,5.5 60,west,0,null,null,null",
        ),
    ];
    for (case, (operators, input, query, expected)) in cases.into_iter().enumerate() {
        node.declare_stream(source(&format!("src{case}"), 1)).await;
        node.sql(&format!("out{case} := src{case} -> {operators}")).await;
        node.write_source(&format!("src{case}"), input).await;
        node.await_lines(&format!("({query} from out{case})"), expected).await;
    }
}
