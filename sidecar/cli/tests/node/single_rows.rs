//! The Rust client's `RowWriter`, which takes one row at a time and batches them.

use runnel_client::{Column, RowWriter, Value};
use serde_json::json;

use crate::support::*;

async fn writer(node: &TestNode, columns: &[(&str, &str)]) -> RowWriter {
    let columns = columns.iter().map(|(name, kind)| Column::parse(name, kind, "").unwrap());
    node.client().await.row_writer("db.rows", columns).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_are_stored_once_and_in_order_through_a_restart_in_far_fewer_batches() {
    let mut node = TestNode::start();
    let mut rows = writer(&node, &[("n", "int64")]).await;
    for n in 0..50_000 {
        rows.send(n, &[n.into()]).await.unwrap();
        if n == 25_000 {
            node.restart();
        }
    }
    rows.flush().await.unwrap();
    assert_eq!(rows.acknowledged_rows(), 50_000);

    node.sql("CREATE TOPIC everything");
    let messages = drain(&mut node.consumer("g", "everything").await).await;
    assert_eq!(numbers_in(&messages), sorted(0..50_000));
    assert!(messages.len() < 5_000, "{}", messages.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_single_row_of_every_type_is_sent_without_a_flush_and_an_invalid_one_is_refused_alone() {
    let node = TestNode::with_stream(1);
    let cells: [(&str, Value, _); 10] = [
        ("boolean", true.into(), json!(true)),
        ("int32", 1.into(), json!(1)),
        ("int64", None::<i64>.into(), json!(null)),
        ("float", 0.5_f32.into(), json!(0.5)),
        ("double", 1.5.into(), json!(1.5)),
        ("string", "é".into(), json!("é")),
        ("blob", b"\xff"[..].into(), json!("/w==")),
        ("timestamp", Value::Timestamp(1), json!("1970-01-01T00:00:00.000000001Z")),
        ("date", Value::Date(1), json!("1970-01-02")),
        ("decimal(3,1)", Value::Decimal(125), json!(12.5)),
    ];
    let mut rows = writer(&node, &cells.each_ref().map(|(kind, ..)| (*kind, *kind))).await;
    let values = cells.each_ref().map(|(_, value, _)| *value);
    for (column, invalid) in [(4, 1.into()), (8, Value::Date(i32::MAX)), (9, Value::Decimal(1_000))]
    {
        let mut row = values;
        row[column] = invalid;
        assert!(rows.send(0, &row).await.unwrap_err().to_string().contains(cells[column].0));
    }
    assert!(rows.send(0, &values[1..]).await.unwrap_err().to_string().contains("9 values for 10"));

    rows.send(0, &values).await.unwrap();
    eventually(|| rows.acknowledged_rows() == 1);
    let [stored] = &node.sql("(scan all from rows)")[..] else { panic!() };
    cells.iter().for_each(|(kind, _, shown)| assert_eq!(stored[kind], *shown, "{kind}"));
}

#[tokio::test]
async fn once_the_cluster_has_refused_a_row_every_call_says_so() {
    let node = TestNode::with_stream(1);
    let mut rows = writer(&node, &[("n", "string")]).await;
    rows.send(0, &["many".into()]).await.unwrap();
    for outcome in [rows.flush().await, rows.send(1, &["more".into()]).await] {
        assert!(outcome.unwrap_err().to_string().contains(r#"column "n" is int64"#));
    }
}
