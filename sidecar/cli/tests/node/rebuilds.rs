//! Rebuilds that would lose history, or drop the outputs of another Pipeline.

use crate::support::*;

fn with_source() -> TestNode {
    let node = TestNode::start();
    node.declare_source("src", "");
    node
}

/// Removes all the rows that `src` has now, and keeps later ones.
fn expire_source(node: &TestNode) {
    node.await_pipelines();
    node.declare_source("src", "retention: {ms: 1}");
    eventually(|| node.lines("(scan all from src)").is_empty() && node.shown("src", "Rows") == 0);
    node.declare_source("src", "");
}

#[test]
fn a_rollup_whose_raw_rows_have_expired_is_rebuilt_only_with_discard_history() {
    let node = with_source();
    let rollup = |size: &str, fields: &str| {
        let definition =
            format!("t := src -> (aggregate sum(n) as s size {size} window_cols true)");
        node.pipeline("p", &definition, fields)
    };
    let first_window = "(scan all from t) -> (filter by s < 10) -> (project s)";
    rollup("10s", "").rows();
    node.write_source("src", "1000,a,x,1 2000,a,x,2 31000,a,x,40");
    node.await_lines(first_window, "2000,3");
    expire_source(&node);
    node.write_source("src", "61000,a,x,5 91000,a,x,60");

    rollup("20s", "rebuild: '1'")
        .fails_with("db.t was computed from 3 rows that db.src no longer holds");
    rollup("20s", "discardHistory: true").fails_with("give spec.rebuild a new value");
    assert!(node.lines(first_window).contains(&"2000,3".into()));
    rollup("20s", "rebuild: '1', discardHistory: true").rows();
    node.await_lines(first_window, "61000,5");
}

#[test]
fn a_table_is_rebuilt_once_none_of_its_rows_stems_from_an_expired_one() {
    let node = with_source();
    let latest = |key: &str, fields: &str| {
        node.pipeline("p", &format!("t := src -> (store table by {key})"), fields)
    };
    latest("id", "").rows();
    node.write_source("src", "1,a,x,1 2,b,x,2");
    expire_source(&node);
    node.write_source("src", "3,a,x,3");
    node.await_pipelines();
    latest("id, site", "rebuild: '1'").fails_with("set discardHistory: true in Pipeline default/p");

    node.write_source("src", "4,b,x,4");
    node.await_pipelines();
    latest("id, site", "rebuild: '1'").rows();
    node.await_lines("(scan all from t) -> (project n) -> (sort by n)", "3,3 4,4");
}

#[test]
fn a_total_and_a_child_of_an_unstored_parent_have_history_too() {
    let node = with_source();
    node.sql("passing := src -> (filter by n > 0)");
    let both = |total: &str, key: &str, fields: &str| {
        let definition = format!(
            "total := src -> (aggregate sum(n) as s {total})  child := passing -> (store table by {key})"
        );
        node.pipeline("p", &definition, fields)
    };
    both("", "id", "").rows();
    node.write_source("src", "1,a,x,1 2,b,x,2");
    node.await_lines("(scan all from child) -> (project n) -> (sort by n)", "1,1 2,2");
    both("", "site", "rebuild: '1'").fails_with("2 rows that db.passing no longer holds");

    expire_source(&node);
    node.write_source("src", "3,a,x,3");
    node.await_pipelines();
    both("by id", "id", "rebuild: '1'").fails_with("db.total was computed from 2 rows");
}

#[test]
fn each_pipeline_decides_on_its_own_history_whichever_is_applied_first() {
    let node = with_source();
    let parent = |column: &str, fields: &str| {
        let definition = format!("copy := src -> (project id, n as {column}) -> (store stream)");
        node.pipeline("p", &definition, fields)
    };
    let child = |column: &str, fields: &str| {
        node.pipeline("q", &format!("total := copy -> (aggregate sum({column}) as s)"), fields)
    };
    parent("old", "").rows();
    child("old", "").rows();
    node.write_source("src", "1,a,x,1 2,b,x,2");
    node.await_lines("(scan all from total)", "2,3");
    expire_source(&node);
    node.write_source("src", "3,a,x,4");

    let discarding = "rebuild: '1', discardHistory: true";
    parent("new", discarding).fails_with("would also drop db.total of Pipeline default/q");
    // The child's edit needs the column that the parent's rebuild brings.
    child("new", "rebuild: '1'").fails_with("new");
    parent("new", discarding).fails_with("set discardHistory: true in Pipeline default/q");
    node.await_lines("(scan all from total)", "3,7");

    child("new", discarding).fails_with("new");
    parent("new", discarding).rows();
    child("new", discarding).rows();
    node.await_lines("(scan all from total)", "3,4");
    parent("newer", "rebuild: '2'").fails_with("would also drop db.total");
}

#[test]
fn results_from_rows_that_a_table_has_replaced_are_history_too() {
    for (parent, child) in [
        (
            "(aggregate sum(n) as n by id size 10s)",
            "(aggregate sum(n) as s size 20s window_cols true)",
        ),
        ("(store table by id)", "(alert when n > 5 by id for 0s) -> (store table by since)"),
    ] {
        let node = with_source();
        let pipeline = |filter: &str, fields: &str| {
            let definition =
                format!("parent := src -> {parent}  t := parent -> (backfill) {filter} -> {child}");
            node.pipeline("p", &definition, fields)
        };
        pipeline("", "").rows();
        node.write_source("src", "1000,a,x,9 21000,a,x,1 41000,a,x,9 81000,a,x,1");
        eventually(|| node.lines("(scan all from t)").len() >= 2);
        pipeline("-> (partition by n partitions 2)", "rebuild: '1'")
            .fails_with("history would be lost");
    }
}
