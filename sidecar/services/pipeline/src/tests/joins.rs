//! Joins with a table, and of two streams.

use arrow::array::record_batch;

use super::node::{Node, assert_fails, numbers, source};

#[tokio::test]
async fn a_row_is_joined_with_all_that_was_written_to_the_table_before_it() {
    let node = Node::start().await;
    node.declare_stream(source("sites", 3)).await;
    node.declare_stream(source("src", 2)).await;
    node.sql(
        "by_site := sites -> (partition by n partitions 2) -> (store table by site)
        t := (join src with table by_site by site *= site) -> (project l_id, r_n) -> (store stream)",
    )
    .await;
    for n in 1..=5 {
        node.write_source("sites", &format!("0,d{n},s{n},{n}")).await;
        node.write_source("src", &format!("{n},a,s{n},0")).await;
    }
    let wider = record_batch!(
        ("time", Int64, [0]),
        ("id", Utf8, ["d"]),
        ("site", Utf8, ["wider"]),
        ("n", Int64, [6]),
        ("note", Utf8, ["new"])
    );
    node.try_write("sites", wider.unwrap()).await.unwrap();
    node.write_source("src", "6,b,wider,0 7,c,unknown,0 8,d,,0").await;
    node.await_lines(
        "(scan all from t) -> (sort by time) -> (project r_n)",
        "1,1 2,2 3,3 4,4 5,5 6,6 7,null 8,null",
    )
    .await;
    assert_fails(node.try_sql("delete(by_site)").await, "is read by db.t");
}

#[tokio::test]
async fn a_join_that_multiplies_its_rows_takes_bounded_steps() {
    let node = Node::with_stream(1).await;
    node.sql(
        "t := (join rows with rows by device = device within 1h) -> (aggregate count(*) as pairs)",
    )
    .await;
    node.write([numbers(0..1_400)]).await;
    node.await_lines("(scan all from t)", "1399,280000").await;
}
