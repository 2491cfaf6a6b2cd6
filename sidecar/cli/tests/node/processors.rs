//! A topic's processor across a restart, and beside a region's maintenance.

use runnel_client::Position;

use crate::support::*;

const CHANGES: &str = "'processor' = 'changing-value-sampling-processor'";

/// Writes these values for one device, at consecutive times from `first`.
fn write(node: &TestNode, first: usize, values: &[i64]) {
    let lines: String = (first..).zip(values).map(|(time, n)| format!("{time},d,{n}\n")).collect();
    node.run(&["write", "db.rows"], format!("time,device,n\n{lines}")).rows();
}

#[tokio::test]
async fn a_processor_works_per_device_and_remembers_across_a_restart() {
    let mut node = TestNode::with_stream(3);
    let processor = "{name: tumbling-time-sampling-processor, parameters: {tumbling-time.interval-seconds: '1'}}";
    node.apply("Topic", "t", &format!("mode: live, processor: {processor}")).rows();
    let mut consumer = node.consumer("g", "t").await;
    node.write([numbers(0..500)]).await;
    assert_eq!(sorted(numbers_in(&drain(&mut consumer).await)), sorted(0..7));

    node.restart();
    node.write([numbers(500..1_500)]).await;
    assert_eq!(sorted(numbers_in(&drain(&mut consumer).await)), sorted(1_001..1_008));
    let subscription = node.subscription("g");
    assert_eq!([&subscription["LagRows"], &subscription["CommittedRows"]], [0, 14]);

    consumer.seek(Position::Earliest).await.unwrap();
    assert_eq!(sorted(numbers_in(&drain(&mut consumer).await)), sorted((0..7).chain(1_001..1_008)));
}

/// Returns once retention has made a whole pass over the region. It tells by the rows that a group
/// with a tiny limit loses, twice, since the first pass may have begun earlier.
async fn await_trimming(node: &TestNode) {
    let spec = "database: other, table: brief, retention: {ms: 1}";
    node.apply("Stream", "brief", spec).rows();
    node.sql(
        "CREATE TOPIC probe WITH ('mode' = 'live', 'database' = 'other', 'retention.ms' = '1')",
    );
    node.consumer("probe", "probe").await.close().await.unwrap();
    for round in 1..=2 {
        node.run(&["write", "other.brief"], "n\n1\n").rows();
        eventually(|| node.subscription("probe")["LostRows"] == round);
    }
}

#[tokio::test]
async fn samples_that_are_not_committed_outlive_an_edit_and_a_seek_although_their_rows_have_expired()
 {
    let node = TestNode::start_with(vec!["--regions=1".into()]);
    node.declare_rows("retention: {ms: 1}");
    for topic in ["edited", "moved"] {
        node.sql(&format!(
            "CREATE TOPIC {topic} WITH ('mode' = 'live', 'table' = 'rows', {CHANGES})"
        ));
    }
    let mut edited = node.consumer("edited", "edited").await;
    let mut moved = node.consumer("moved", "moved").await;
    for (first, values) in [(0, [1, 2]), (2, [3, 4])] {
        write(&node, first, &values);
        for consumer in [&mut edited, &mut moved] {
            let messages = poll(consumer).await;
            let outcome = if first == 0 {
                consumer.commit(&messages).await
            } else {
                consumer.nack(&messages).await
            };
            outcome.unwrap();
        }
    }
    node.sql("ALTER TOPIC edited WITH ('table' = 'mistyped')");
    await_trimming(&node).await;

    node.sql("ALTER TOPIC edited WITH ('table' = 'rows')");
    moved.seek(Position::Earliest).await.unwrap();
    for (group, consumer) in [("edited", &mut edited), ("moved", &mut moved)] {
        assert_eq!(numbers_in(&drain(consumer).await), [3, 4], "{group}");
        assert_eq!(
            ["CommittedRows", "LostRows"].map(|name| node.subscription(group)[name].clone()),
            [4, 0]
        );
    }
}
