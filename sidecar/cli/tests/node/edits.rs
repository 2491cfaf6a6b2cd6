//! What happens to the rows when a running Pipeline is edited. The catalog's own tests cover which
//! edits it refuses.

use crate::support::*;

fn with_rows() -> TestNode {
    let node = TestNode::start();
    node.declare_source("src", "partitions: 2");
    node.write_source("src", "1,a,north,1");
    node
}

#[test]
fn a_new_rebuild_value_lets_one_edit_compute_its_outputs_again() {
    let node = with_rows();
    let pipeline = |aggregate: &str, fields: &str| {
        let definition = format!(
            "t := src -> (aggregate {aggregate} as v by site)  kept := src -> (store stream)  below := t -> (store table by site)"
        );
        node.pipeline("p", &definition, fields)
    };
    pipeline("sum(n)", "rebuild: '1'").rows();
    let foreign = "foreign := below -> (project site, v) -> (store table by site)";
    node.pipeline("q", foreign, "").rows();
    node.write_source("src", "2,b,north,2 3,c,north,4");
    node.await_lines("(scan all from foreign)", "3,north,6");

    pipeline("count(n)", "rebuild: '1'").fails_with("give spec.rebuild a new value");
    pipeline("count(n)", "").fails_with("give spec.rebuild a new value");
    assert_eq!(node.lines("(scan all from t)"), ["3,north,6"]);

    pipeline("count(n)", "rebuild: '2'").fails_with("would also drop db.foreign of Pipeline");
    node.pipeline("q", foreign, "rebuild: '2'").rows();
    pipeline("count(n)", "rebuild: '2'").rows();
    node.await_lines("(scan all from foreign)", "3,north,3");
    assert_eq!([node.shown("kept", "Rows"), node.shown("t", "RowsIn")], [2, 3]);
    pipeline("max(n)", "rebuild: '2'").fails_with("cannot be edited like this");
}

#[test]
fn a_rebuild_that_would_leave_anything_unable_to_run_changes_nothing() {
    let node = with_rows();
    node.pipeline(
        "p",
        "t := src -> (backfill) -> (aggregate sum(n) as s)  log := (topic partitions 1)",
        "",
    )
    .rows();
    node.sql("child := t -> (filter by s > 0) -> (store stream)");
    node.pipeline("p", "t := src -> (aggregate sum(n) as renamed)", "rebuild: '1'")
        .fails_with("db.child could not run afterwards");
    node.write_source("src", "2,b,north,2");
    node.await_lines("(scan all from t)", "2,3");
    assert_eq!(node.shown("t", "RowsIn"), 2);
}

#[test]
fn a_rebuilt_child_of_an_unstored_backfill_gets_all_its_rows() {
    let node = with_rows();
    node.pipeline("p", "t := src -> (aggregate count(*) as rows)", "").rows();
    node.pipeline("p", "t := src -> (backfill) -> (aggregate count(*) as rows)", "")
        .fails_with("began without backfill");
    node.pipeline(
        "p",
        "t := all -> (aggregate count(*) as rows)  all := src -> (backfill)",
        "rebuild: again",
    )
    .rows();
    node.await_lines("(scan all from t)", "1,1");
}

#[test]
fn filters_lateness_and_retention_are_edited_in_place() {
    let node = TestNode::start();
    node.declare_source("src", "");
    let pipeline = |options: &str| {
        node.pipeline(
            "p",
            &format!("t := src -> (aggregate sum(n) as s window_cols true {options})"),
            "",
        )
    };
    pipeline("size 10s").rows();
    node.write_source("src", "1000,a,x,1 11000,a,x,2");
    node.await_lines("(scan all from t)", "1000,0,10000,1");
    // A longer lateness does not hide a window that has closed.
    pipeline("size 10s lateness 20s retention 1d").rows();
    node.write_source("src", "2000,a,x,50 12000,a,x,4 41000,a,x,0");
    node.await_lines("(scan all from t)", "2000,0,10000,51 12000,10000,20000,6");
    assert_eq!(node.shown("t", "CorrectedRows"), 1);
    pipeline("size 10s late drop").rows();
    node.write_source("src", "3000,a,x,7");
    eventually(|| node.shown("t", "LateRows") == 1);
    pipeline("size 20s").fails_with("windows");
}

#[test]
fn list_shows_a_waiting_definition_and_none_of_a_refused_pipeline() {
    let node = with_rows();
    node.pipeline("p", "a := (union src, c)", "");
    node.pipeline("q", "b := a  c := b", "").fails_with("would read its own output");
    assert_eq!(node.lines("list()"), ["db.a,waiting,null", "db.src,stream,2"]);
}

#[test]
fn a_removed_definition_follows_the_deletion_policy() {
    let node = with_rows();
    let [kept, removed] = ["kept", "removed"]
        .map(|name| format!("{name} := src -> (backfill) -> (store table by id) "));
    node.pipeline("p", &[&*kept, &removed].concat(), "").rows();
    node.await_lines("(scan all from removed)", "1,a,north,1");
    node.pipeline("p", &kept, "").rows();
    assert_eq!(node.shown("removed", "State"), "stopped");
    node.write_source("src", "2,a,south,2");
    node.pipeline("p", &[&*kept, &removed].concat(), "").rows();
    node.await_lines("(scan all from removed)", "2,a,south,2");
    node.pipeline("p", &kept, "deletionPolicy: Delete").rows();
    node.try_sql("show(removed)").fails_with("there is no stream");
}

#[test]
fn a_retained_child_of_a_rebuilt_output_keeps_its_rows_until_it_is_rebuilt_too() {
    let node = with_rows();
    let child = |fields| node.pipeline("q", "child := t -> (backfill) -> (store table)", fields);
    node.pipeline("p", "t := src -> (backfill) -> (aggregate sum(n + 1) as s)", "").rows();
    child("rebuild: '1'").rows();
    node.await_lines("(scan all from child)", "1,2");
    node.delete("Pipeline", "q", "definition: x").rows();
    node.pipeline("p", "t := src -> (aggregate sum(n + 2) as s)", "rebuild: '1'").rows();
    child("rebuild: '1'").fails_with("not the streams that it has been reading");
    assert_eq!(node.lines("(scan all from child)"), ["1,2"]);
    child("rebuild: '2'").fails_with("db.child has 1 rows from parents that were deleted");
    child("rebuild: '2', discardHistory: true").rows();
    node.await_lines("(scan all from child)", "1,3");
}

#[test]
fn a_longer_within_a_filter_on_the_clock_and_capitals_are_edited_in_place() {
    let node = TestNode::start();
    node.declare_source("src", "");
    let pipeline = |within: &str, filter: &str, count: &str| {
        let definition = format!(
            "t := (join src with src by id = id within {within}) -> (filter by {filter}) -> (aggregate {count}(*) as pairs by l_site size 10s)"
        );
        node.pipeline("p", &definition, "").rows()
    };
    pipeline("1s", "true", "count");
    node.write_source("src", "100000,a,x,1");
    eventually(|| node.shown("t", "ClosedBefore") == "1970-01-01T00:01:30Z");
    pipeline("1h", "time < now()", "COUNT");
    node.write_source("src", "105000,b,x,1");
    node.write_source("src", "200000,c,x,1");
    node.await_lines("(scan all from t)", "105000,x,2");
}
