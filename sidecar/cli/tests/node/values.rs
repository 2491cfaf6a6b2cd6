//! NaN, and columns whose type has changed.

use arrow::{array::AsArray, datatypes::Float64Type};
use itertools::Itertools;

use crate::{forwarding::forwarder, support::*};

fn declare(node: &TestNode, kind: &str) -> Ran {
    let spec = format!("database: db, table: rows, columns: [{{name: n, type: {kind}}}]");
    node.apply("Stream", "rows", &spec)
}

/// The last value of each of a query's rows, with spaces between them.
fn last_values(node: &TestNode, query: &str) -> String {
    node.lines(query).iter().filter_map(|line| line.rsplit(',').next()).join(" ")
}

#[test]
fn nan_is_stored_as_it_came_and_compares_like_null() {
    for kind in ["float", "double"] {
        let node = TestNode::start();
        declare(&node, kind).rows();
        node.run(&["write", "db.rows"], "n\n200\nNaN\n1\n").rows();
        for (operator, expected) in [
            ("filter by true", "200 NaN 1"),
            ("filter by n > 100", "200"),
            ("filter by !(n > 100)", "1"),
            ("filter by n = n or n != n", "200 1"),
            ("filter by is_null(in(n, 1, n))", "NaN"),
            ("filter by case(n, n, false, true)", "NaN"),
            ("filter by is_nan(n) and !is_null(n) and !is_nan(1)", "NaN"),
            ("sort by n desc", "200 1 NaN"),
        ] {
            let query = format!("(scan all from rows) -> ({operator}) -> (project n)");
            assert_eq!(last_values(&node, &query), expected, "{kind}: {operator}");
        }
    }
}

#[test]
fn rows_from_before_a_change_of_type_are_read_in_the_new_one() {
    let mut node = TestNode::start();
    declare(&node, "int32").rows();
    let forwarder = forwarder(&node, &[]);
    let write = |n: &str| forwarder.run(&["write", "db.rows"], format!("n\n{n}\n"));
    let scan = "(scan all from rows) -> (project n / 2 as half)";
    write("1").rows();
    write("2.5").fails_with("int32");
    eventually(|| last_values(&node, scan) == "0");

    declare(&node, "int64").rows();
    node.run(&["write", "db.rows"], "n\n5000000001\n").rows();
    declare(&node, "double").rows();
    eventually(|| write("2.5").succeeded);
    node.restart();
    let halves = "0.5 2500000000.5 1.25";
    eventually(|| last_values(&node, scan) == halves);
    node.sql("copy := rows -> (backfill) -> (store stream)");
    eventually(|| last_values(&node, &scan.replace("rows", "copy")) == halves);
    declare(&node, "int64").fails_with("a numeric type a wider one");
}

#[tokio::test]
async fn a_consumer_gets_older_rows_in_the_new_type() {
    let node = TestNode::start();
    declare(&node, "int64").rows();
    node.run(&["write", "db.rows"], "n\n1\n").rows();
    declare(&node, "double").rows();
    node.run(&["write", "db.rows"], "n\n2.5\n").rows();

    node.sql("CREATE TOPIC stored WITH ('mode' = 'snapshot', 'table' = 'rows')");
    let mut consumed = Vec::new();
    for message in drain(&mut node.consumer("group", "stored").await).await {
        let rows = message.rows().unwrap();
        let doubles = rows["n"].as_primitive_opt::<Float64Type>();
        assert!(doubles.is_some(), "n came as {}", rows["n"].data_type());
        consumed.extend(doubles.unwrap().iter().flatten());
    }
    assert_eq!(consumed, [1.0, 2.5]);
}

#[test]
fn a_change_of_type_that_would_round_a_stored_value_is_refused() {
    let node = TestNode::start();
    declare(&node, "int64").rows();
    node.run(&["write", "db.rows"], "n\n9007199254740993\n").rows();
    declare(&node, "double").fails_with("the stored value 9007199254740993 does not fit");
    assert_eq!(node.stored(), [9_007_199_254_740_993]);
}
