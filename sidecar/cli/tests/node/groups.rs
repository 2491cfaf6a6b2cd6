//! Consumer groups through the client library, the protocol and restarts. Their logic is tested in
//! `runnel-consume`.

use std::time::Duration;

use arrow::array::Int64Array;
use runnel_client::{
    Consumer, ConsumerOptions, Reason,
    proto::{JoinRequest, Member, PollRequest, consumers_client::ConsumersClient, message::Body},
};
use runnel_model::ipc;
use tonic::transport::Channel;

use crate::support::*;

/// A node with the numbers below 100 in ten batches of one partition, under the live topic `t`.
async fn loaded() -> TestNode {
    let node = TestNode::with_stream(1);
    node.sql("CREATE TOPIC t WITH ('mode' = 'live')");
    node.write(tens(10)).await;
    node
}

/// Joins the new live topic `t` through the bare protocol, without the client library.
async fn join_over_grpc(node: &TestNode) -> (ConsumersClient<Channel>, Option<Member>) {
    node.sql("CREATE TOPIC t WITH ('mode' = 'live')");
    let mut client = ConsumersClient::connect(node.address.clone()).await.unwrap();
    let member =
        Some(Member { group: "g".into(), consumer: "c".into(), instance: vec![1; 16].into() });
    client
        .join(JoinRequest {
            member: member.clone(),
            topics: vec!["t".into()],
            session_timeout_ms: 600_000,
            ..JoinRequest::default()
        })
        .await
        .unwrap();
    (client, member)
}

async fn finds_nothing(consumer: &mut Consumer) -> bool {
    consumer.poll(Duration::ZERO).await.unwrap().unwrap().is_idle()
}

#[tokio::test]
async fn commits_in_any_order_survive_a_restart_and_so_do_receipts() {
    let mut node = loaded().await;
    let mut consumer = node.consumer("g", "t").await;
    let messages = poll(&mut consumer).await;
    consumer.commit(&messages[5..]).await.unwrap();
    consumer.commit_first(&messages[1], 4).await.unwrap();
    node.restart();

    consumer.commit(&messages[3..]).await.unwrap();
    assert_eq!(numbers_in(&poll(&mut consumer).await), sorted(14..20));
    let subscription = node.subscription("g");
    assert_eq!(
        ["LagRows", "InFlightRows", "CommittedRows"].map(|name| &subscription[name]),
        [26, 26, 74]
    );
}

#[tokio::test]
async fn the_messages_behind_a_stuck_one_do_not_stay_in_memory() {
    let node = loaded().await;
    let mut stuck = node.consumer_with("g", "t", one_message).await;
    let mut other = node.consumer("g", "t").await;
    node.apply("ConsumerGroup", "g", "topics: [t], redeliverAfter: 1h").rows();
    poll(&mut stuck).await;

    let row = ballast(1 << 20);
    let mut peaks = Vec::new();
    for _ in 0..2 {
        for _ in 0..20 {
            node.write(vec![row.clone(); 10]).await;
            drain(&mut other).await;
        }
        peaks.push(node.peak_megabytes());
    }
    assert!(peaks[1] - peaks[0] < 100, "200 MiB more went through, and the peaks were {peaks:?}");
    let subscription = node.subscription("g");
    assert_eq!(
        ["LagRows", "InFlightRows", "CommittedRows"].map(|name| &subscription[name]),
        [10, 10, 490]
    );
}

#[tokio::test]
async fn a_group_goes_on_where_it_was_after_its_last_consumer_has_left() {
    let mut node = TestNode::with_stream(1);
    node.sql("CREATE TOPIC t WITH ('mode' = 'incremental')");
    let mut first = node.consumer("g", "t").await;
    node.write(tens(2)).await;
    let messages = poll(&mut first).await;
    drop(first.commit_async(&messages[..1]));
    first.close().await.unwrap();
    assert!(node.sql("SHOW SUBSCRIPTIONS").is_empty());

    node.write([numbers(20..30)]).await;
    node.restart();
    assert_eq!(numbers_in(&drain(&mut node.consumer("g", "t").await).await), sorted(10..30));
}

#[tokio::test]
async fn a_consumer_that_unsubscribes_releases_what_it_holds() {
    let node = loaded().await;
    let mut first = node.client().await.consumer(ConsumerOptions::new("g", [""; 0])).await.unwrap();
    assert_eq!(first.subscribe(&["t", "missing"]).await.unwrap_err().reason(), Reason::NotFound);
    assert!(node.sql("SHOW SUBSCRIPTIONS DETAILS").is_empty());
    first.subscribe(&["t"]).await.unwrap();
    poll(&mut first).await;

    first.unsubscribe(&["t"]).await.unwrap();
    first.subscribe(&["t"]).await.unwrap();
    assert_eq!(numbers_in(&poll_now(&mut first).await.unwrap().messages), sorted(0..100));
    assert_eq!(node.subscription("g")["RedeliveredRows"], 100);

    first.unsubscribe(&["t"]).await.unwrap();
    assert!(finds_nothing(&mut first).await);
    assert_eq!(numbers_in(&drain(&mut node.consumer("g", "t").await).await), sorted(0..100));
}

#[tokio::test]
async fn automatic_commits_cover_only_earlier_polls_until_the_close() {
    let node = loaded().await;
    let mut consumer = node
        .consumer_with("g", "t", |options| {
            one_message(options);
            options.auto_commit = true;
        })
        .await;
    poll(&mut consumer).await;
    poll(&mut consumer).await;
    assert_eq!(node.subscription("g")["CommittedRows"], 10);
    consumer.close().await.unwrap();
    assert_eq!(node.subscription("g")["CommittedRows"], 20);
    assert!(node.sql("SHOW SUBSCRIPTIONS").is_empty());
}

#[tokio::test]
async fn what_an_abandoned_poll_took_goes_to_the_next_one() {
    let node = loaded().await;
    let mut consumer = node.consumer("g", "t").await;
    let client = node.client().await;
    let is_in_flight = async || {
        let details = client.query("SHOW SUBSCRIPTIONS DETAILS").await.unwrap();
        details[0]["InFlightRows"].as_ref() == &Int64Array::from(vec![100])
    };
    let mut abandoned = Box::pin(consumer.poll(WAIT_LIMIT));
    assert!(futures::poll!(&mut abandoned).is_pending());
    while !is_in_flight().await {}
    drop(abandoned);
    assert_eq!(numbers_in(&drain(&mut consumer).await), sorted(0..100));
}

#[tokio::test]
async fn stored_lz4_goes_only_to_a_poll_that_accepts_it() {
    let mut bodies = Vec::new();
    for accepts_lz4 in [false, true] {
        let node = TestNode::with_stream(1);
        let (mut client, member) = join_over_grpc(&node).await;
        node.write([numbers([7; 1_000])]).await;
        let request = PollRequest { member, wait_ms: 60_000, accepts_lz4, ..Default::default() };
        bodies.extend(client.poll(request).await.unwrap().into_inner().messages.remove(0).body);
    }
    let [Body::Rows(plain), Body::Lz4Rows(block)] = &bodies[..] else { panic!("{bodies:?}") };
    assert!(block.len() < plain.len() / 2);
    for stream in [plain.clone(), ipc::decompress(block).unwrap()] {
        assert_eq!(&ipc::decode(stream).unwrap()["n"], &numbers([7; 1_000])["n"]);
    }
}
