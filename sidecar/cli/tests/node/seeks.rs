use runnel_client::{Position, Reason};
use runnel_model::time;

use crate::support::*;

fn consume(node: &TestNode, more: &[&str]) -> Vec<i64> {
    let arguments = [&["consume", "--topic", "t", "--group", "g", "--idle", "0s"], more].concat();
    sorted(column(&node.run(&arguments, "").rows(), "n"))
}

#[tokio::test]
async fn a_seek_goes_by_arrival_and_never_before_an_incremental_start() {
    let node = TestNode::with_stream(2);
    node.write([numbers(0..10)]).await;
    node.sql("CREATE TOPIC t WITH ('mode' = 'incremental')");
    node.run(&["consume", "--topic", "t", "--group", "g", "--seek", "erliest"], "")
        .fails_with(r#"did you mean "earliest"?"#);
    assert!(node.sql("SHOW SUBSCRIPTIONS DETAILS").is_empty());
    assert!(consume(&node, &[]).is_empty());
    node.write([numbers(10..20)]).await;
    let between = time::format(time::now()).to_string();
    node.write([numbers(20..30)]).await;

    assert!(consume(&node, &["--seek", "latest"]).is_empty());
    assert_eq!(consume(&node, &["--seek", &between]), sorted(20..30));
    assert_eq!(consume(&node, &["--seek", "earliest"]), sorted(10..30));
    assert_eq!(consume(&node, &["--seek", "2001-01-01"]), sorted(10..30));
}

#[tokio::test]
async fn a_snapshot_is_replayed_to_its_own_end_and_a_table_from_its_current_rows() {
    let node = TestNode::with_stream(2);
    node.sql("latest := rows -> (store table by device); CREATE TOPIC t");
    node.write(tens(1)).await;
    node.await_pipelines();
    assert_eq!(consume(&node, &[]), sorted((0..10).chain(3..10)));

    node.write([numbers(10..20)]).await;
    node.await_pipelines();
    assert_eq!(consume(&node, &["--seek", "earliest"]), sorted((0..10).chain(13..20)));
    assert!(consume(&node, &["--seek", "latest"]).is_empty());
}

#[tokio::test]
async fn a_commit_from_before_a_seek_is_refused_and_one_beside_it_is_kept() {
    let node = TestNode::with_stream(1);
    node.sql("CREATE TOPIC t WITH ('mode' = 'live')");
    node.write(tens(2)).await;
    let (mut holder, mut seeker) = (node.consumer("g", "t").await, node.consumer("g", "t").await);
    let before = poll(&mut holder).await;
    seeker.seek(Position::Earliest).await.unwrap();
    let after = poll(&mut holder).await;

    let mixed = [before[0].clone(), after[1].clone()];
    assert_eq!(holder.commit(&mixed).await.unwrap_err().reason(), Reason::Stale);
    holder.close().await.unwrap();
    assert_eq!(numbers_in(&drain(&mut seeker).await), sorted(0..10));
}

#[tokio::test]
async fn a_reset_runs_once_for_each_id_whatever_becomes_of_its_resource() {
    let mut node = TestNode::with_stream(2);
    node.write(tens(1)).await;
    let reset = |node: &TestNode, reset: &str| {
        node.apply("ConsumerGroup", "g", &format!("topics: [t], reset: {{{reset}}}"))
    };
    reset(&node, "id: one, to: latest").rows();
    node.apply("Topic", "t", "mode: live").rows();
    node.write([numbers(10..20)]).await;
    assert_eq!(consume(&node, &[]), sorted(10..20));

    reset(&node, "id: two, to: soon").fails_with("reset.to: a position is earliest, latest or");
    reset(&node, "id: two, to: earliest").rows();
    assert_eq!(consume(&node, &[]), sorted(0..20));

    node.write([numbers(20..30)]).await;
    node.delete("ConsumerGroup", "g", "topics: [t]").rows();
    node.restart();
    reset(&node, "id: two, to: earliest").rows();
    reset(&node, "id: one, to: latest").rows();
    assert_eq!(consume(&node, &[]), sorted(20..30));
}

#[tokio::test]
async fn a_stream_that_an_edit_brings_in_is_not_moved_by_an_earlier_seek() {
    let node = TestNode::with_stream(1);
    node.write(tens(1)).await;
    node.sql("CREATE TOPIC t WITH ('mode' = 'live', 'table' = 'other')");
    assert!(consume(&node, &["--seek", "latest"]).is_empty());
    node.sql("ALTER TOPIC t WITH ('table' = 'rows')");
    assert_eq!(consume(&node, &[]), sorted(0..10));
}
