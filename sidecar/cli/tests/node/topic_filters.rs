//! Topics whose `filter` selects rows.

use crate::support::*;

fn with_rows() -> TestNode {
    let node = TestNode::start();
    node.declare_source("src", "");
    node.write_source("src", "1,a,north,1 2,b,south,2 3,a,north,0 4,b,,4");
    node
}

fn consume(node: &TestNode, topic: &str) -> Ran {
    node.run(&["consume", "--topic", topic, "--group", topic, "--idle", "0s"], "")
}

#[test]
fn a_filter_may_read_a_hidden_column_and_an_edit_applies_to_later_rows() {
    let node = with_rows();
    node.apply("Topic", "t", r#"mode: live, column: 'n', filter: 'site = "north"'"#).rows();
    let rows = consume(&node, "t").rows();
    assert_eq!((column(&rows, "_offset"), rows[0].get("site")), (vec![0, 2], None));
    assert_eq!(node.subscription("t")["LagRows"], 0);

    node.apply("Topic", "t", r#"mode: live, filter: 'site = "south"'"#).rows();
    node.write_source("src", "5,a,north,5 6,b,south,6");
    // This stream lacks the column, which then counts as null.
    node.run(&["write", "db.other"], "time,n\n7,7\n").rows();
    assert_eq!(column(&consume(&node, "t").rows(), "n"), [6]);
}

#[test]
fn a_filter_that_cannot_be_right_is_refused() {
    let node = with_rows();
    for (filter, message) in
        [("n >", "expected"), ("n > 1 n", "the end"), ("time < now()", "now()")]
    {
        node.try_sql(&format!("CREATE TOPIC t WITH ('filter' = '{filter}')")).fails_with(message);
    }
}

#[test]
fn a_filter_that_does_not_fit_holds_the_rows_back_until_it_is_mended() {
    let node = with_rows();
    let topic = |filter: &str| node.apply("Topic", "t", &format!("mode: live, filter: '{filter}'"));
    for (filter, message) in [
        (r#"sitte = "north""#, r#"column "sitte""#),
        ("site > 1", "does not fit"),
        ("n", "a boolean"),
    ] {
        let applied = topic(filter);
        assert!(applied.stderr.contains(message), "{applied:?}");
        let consumed = consume(&node, "t");
        assert!(consumed.stdout.is_empty() && consumed.stderr.contains(message), "{consumed:?}");
    }
    topic("n > 1").rows();
    assert_eq!(column(&consume(&node, "t").rows(), "n"), [2, 4]);
}

#[test]
fn a_row_on_which_the_filter_fails_is_set_aside_in_every_kind_of_topic() {
    let node = with_rows();
    let processor = "'processor' = 'tumbling-time-sampling-processor'";
    node.sql(&format!(
        "CREATE TOPIC plain WITH ('filter' = '4 / n < 4');
         CREATE TOPIC sampled WITH ('filter' = '4 / n < 4', {processor});
         CREATE TOPIC files WITH ('filter' = '4 / n < 4', 'format' = 'TsFileHandler')"
    ));
    assert_eq!(column(&consume(&node, "plain").rows(), "n"), [2, 4]);
    assert_eq!(column(&consume(&node, "sampled").rows(), "n"), [2]);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_str().unwrap();
    let files = node.run(&["consume", "--topic", "files", "--group", "g", "--save-dir", path], "");
    assert_eq!(column(&files.rows(), "rows"), [2]);

    let rejected = node.sql("(scan all from _rejected)");
    assert_eq!(rejected.len(), 3);
    for row in rejected {
        assert_eq!(row["reason"], "failed");
        assert!(row["error"].as_str().unwrap().contains("zero"), "{row}");
        assert!(row["row"].as_str().unwrap().contains(r#""n":0"#), "{row}");
    }
}

#[test]
fn a_filter_selects_among_the_rows_and_the_changes_of_a_table() {
    let node = with_rows();
    node.sql("latest := src -> (backfill) -> (store table by id)");
    node.await_pipelines();
    node.sql("CREATE TOPIC t WITH ('mode' = 'live', 'table' = 'latest', 'filter' = 'n > 3')");
    assert_eq!(column(&consume(&node, "t").rows(), "n"), [4]);
    node.write_source("src", "5,a,north,5 6,c,south,1");
    node.await_pipelines();
    assert_eq!(column(&consume(&node, "t").rows(), "n"), [5]);
}
