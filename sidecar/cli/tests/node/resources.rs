//! Declaring and deleting resources on a running node. The catalog's own tests cover its rules.

use runnel_client::proto::{
    DeclareRequest, ExecuteRequest, Owner, resources_client::ResourcesClient,
    streams_client::StreamsClient,
};
use runnel_crds::{Document, read_manifest};
use tokio::time::timeout;
use tonic::transport::Endpoint;

use crate::support::*;

#[tokio::test]
async fn a_group_subscribes_when_its_topic_appears_and_to_no_other() {
    let node = TestNode::with_stream(2);
    assert!(node.apply("ConsumerGroup", "g", "topics: [t]").stderr.contains("waiting for topic t"));
    node.write([numbers(0..5)]).await;
    node.apply("Topic", "t", "mode: incremental").rows();
    node.write([numbers(5..8)]).await;
    assert_eq!(node.subscription("g")["LagRows"], 3);

    node.sql("CREATE TOPIC other");
    node.run(&["consume", "--topic", "other", "--group", "g"], "")
        .fails_with(r#"does not list topic "other""#);
}

#[tokio::test]
async fn a_retained_topic_keeps_its_groups_progress_and_a_deleted_one_does_not() {
    let node = TestNode::with_stream(1);
    node.apply("Topic", "t", "mode: incremental").rows();
    node.apply("ConsumerGroup", "g", "topics: [t]").rows();
    node.delete("Topic", "t", "").fails_with("is subscribed by g");
    node.delete("ConsumerGroup", "g", "topics: [t]").rows();

    for (policy, expected) in [("Retain", 10), ("Delete", 0)] {
        node.delete("Topic", "t", &format!("deletionPolicy: {policy}")).rows();
        assert!(node.sql("SHOW TOPICS").is_empty());
        node.write(tens(1)).await;
        node.apply("Topic", "t", "mode: incremental").rows();
        node.consumer("g", "t").await.close().await.unwrap();
        assert_eq!(node.subscription("g")["LagRows"], expected);
    }
}

#[tokio::test]
async fn an_edited_filter_applies_to_rows_not_yet_handed_out() {
    let node = TestNode::with_stream(1);
    node.apply("Topic", "t", "mode: live, table: nothing").rows();
    let mut consumer = node.consumer("g", "t").await;
    node.write(tens(1)).await;
    assert!(drain(&mut consumer).await.is_empty());
    node.apply("Topic", "t", "mode: live, table: rows, endTime: 3").rows();
    assert_eq!(numbers_in(&drain(&mut consumer).await), [0, 1, 2, 3]);
    node.apply("Topic", "t", "mode: snapshot").fails_with("is live, and cannot become snapshot");
    node.apply("Topic", "t", "table: rows").fails_with("is live, and cannot become snapshot");
}

#[tokio::test]
async fn an_adopted_stream_follows_its_resources_settings_and_deletion_policy() {
    let node = TestNode::start();
    node.write(tens(1)).await;
    let spec = |more: &str| format!("database: db, table: rows, {more}");
    node.apply("Stream", "s", &spec("allowNewColumns: false")).rows();
    node.run(&["write", "db.rows"], "devise\nx\n")
        .fails_with(r#"allowNewColumns is false; did you mean "device"?"#);

    node.delete("Stream", "s", &spec("")).rows();
    assert_eq!(node.sql("(scan all from rows)").len(), 10);
    node.apply("Stream", "s", &spec("")).rows();
    node.delete("Stream", "s", &spec("deletionPolicy: Delete")).rows();
    node.try_sql("(scan all from rows)").fails_with("there is no stream db.rows");
}

#[test]
fn an_invalid_resource_names_the_cause_and_does_not_stop_the_others() {
    let node = TestNode::start();
    let topic = |name, spec| {
        format!(
            "---\n{{apiVersion: runnel.dev/v1alpha1, kind: Topic, metadata: {{name: {name}}}, spec: {spec}}}\n"
        )
    };
    let manifests = topic("bad", "{table: '('}") + &topic("good", "{}");
    node.run(&["apply", "-f", "-"], manifests)
        .fails_with("Topic default/bad is refused: table is not a valid regex");
    assert_eq!(node.sql("SHOW TOPICS")[0]["TopicName"], "good");
    node.apply("ConsumerGroup", "g", "topics: [good], redeliverAfter: soon")
        .fails_with("must be a duration");
}

#[tokio::test]
async fn a_client_that_stops_reading_its_results_holds_up_no_other() {
    let node = TestNode::start();
    let narrow = Endpoint::from_shared(node.address.clone()).unwrap().initial_stream_window_size(1);
    let mut stalled = StreamsClient::new(narrow.connect().await.unwrap());
    let statements = (0..20).map(|n| format!("SHOW TOPICS; CREATE TOPIC stalled{n};")).collect();
    let _unread =
        stalled.execute(ExecuteRequest { statements, ..ExecuteRequest::default() }).await.unwrap();

    let other = node.client().await;
    for n in 0..20 {
        timeout(WAIT_LIMIT, other.query(&format!("CREATE TOPIC other{n}"))).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_successor_takes_only_the_names_that_it_shares_and_their_data_outlives_a_deletion() {
    let node = TestNode::with_stream(1);
    let both = "kept := rows -> (store stream)\nother := rows -> (store stream)";
    node.pipeline("old", both, "").rows();
    node.write(tens(1)).await;
    node.await_pipelines();

    let successor =
        manifest("Pipeline", "new", "database: db, definition: 'kept := rows -> (store stream)'");
    let Document::Resource(successor) = read_manifest(&successor).unwrap().remove(0) else {
        panic!("not a resource")
    };
    let mut resources = ResourcesClient::connect(node.address.clone()).await.unwrap();
    for (leaving, is_refused) in [("third", true), ("old", false)] {
        let instead_of = Some(Owner { name: leaving.into(), ..successor.owner.clone() });
        let request = DeclareRequest {
            databases: Vec::new(),
            owner: Some(successor.owner.clone()),
            declaration: Some(successor.declaration.clone()),
            instead_of,
        };
        assert_eq!(
            resources.declare(request).await.unwrap().into_inner().problem.is_some(),
            is_refused
        );
    }
    node.delete("Pipeline", "old", "definition: unread, deletionPolicy: Delete").rows();
    node.write([numbers([10])]).await;
    node.await_pipelines();
    assert_eq!(column(&node.sql("(scan all from kept)"), "n"), Vec::from_iter(0..=10));
    node.try_sql("(scan all from other)").fails_with("there is no stream");
}
