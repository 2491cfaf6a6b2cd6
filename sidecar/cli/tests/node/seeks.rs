//! Seeks from the command line, and resets from a ConsumerGroup resource.

use runnel_model::time;

use crate::support::*;

/// Runs `runnel consume` with these further arguments until it is idle, and returns the sorted numbers.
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
