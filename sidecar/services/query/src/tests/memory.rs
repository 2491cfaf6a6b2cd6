//! Queries that find the node's memory taken.

use std::time::Duration;

use futures::TryStreamExt;
use runnel_catalog::Caller;
use runnel_env::{Purpose, Reservation};
use runnel_sql::Session;
use tokio::time::sleep;

use super::node::{Node, assert_fails};
use crate::script::Script;

/// A join cannot spill, and this one needs more than a query's own reservation.
const JOIN: &str = "SELECT count(*) AS n FROM (SELECT value * 9999 AS v FROM range(400000)) a \
    JOIN (SELECT value * 9999 AS v FROM range(400000)) b USING (v)";

async fn take_all_memory(node: &Node) -> Reservation {
    node.queries.env.memory().reserve(Purpose::Operators, usize::MAX).await.unwrap()
}

#[tokio::test]
async fn a_query_that_is_crowded_out_waits_and_begins_again() {
    let node = Node::start().await;
    let others = take_all_memory(&node).await;
    let leave_once_it_waits = async {
        while !node.queries.env.memory().is_contended() {
            sleep(Duration::from_millis(10)).await;
        }
        drop(others);
    };
    let (rows, ()) = tokio::join!(node.sql(JOIN), leave_once_it_waits);
    assert_eq!(rows[0]["n"], 400_000);
}

#[tokio::test]
async fn the_wait_counts_towards_the_time_limit() {
    let node = Node::start().await;
    let _others = take_all_memory(&node).await;
    let mut session = Session::in_database("db");
    session.set("statement_timeout", "1s").unwrap();
    let script = Script::parse_in(JOIN.into(), &session).unwrap();
    let output = node.queries.execute_all(Caller::trusted(), script);
    assert_fails(output.try_collect::<Vec<_>>().await, "time limit of 1s");
}
