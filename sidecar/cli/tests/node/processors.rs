use runnel_client::Position;

use crate::support::*;

const DOOR: &str =
    "'processor' = 'sdt-sampling-processor', 'processor.sdt.compression-deviation' = '0.5'";

const CHANGES: &str = "'processor' = 'changing-value-sampling-processor'";

/// One device, with these values at the times from `first`.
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

#[tokio::test]
async fn the_same_rows_come_again_after_a_nack_and_an_edit_loses_none() {
    let node = TestNode::with_stream(1);
    node.sql(&format!("CREATE TOPIC t WITH ('mode' = 'live', {CHANGES})"));
    write(&node, 0, &[1, 1, 2, 2, 2, 1]);
    let mut consumer = node.consumer("g", "t").await;
    let messages = poll(&mut consumer).await;
    assert!(messages[0].offsets().eq([0, 2, 5]));
    consumer.nack(&messages).await.unwrap();

    node.sql("ALTER TOPIC t WITH ('processor' = 'do-nothing-processor')");
    assert_eq!(numbers_in(&poll(&mut consumer).await), [1, 2, 1]);
    write(&node, 6, &[1, 1]);
    assert_eq!(numbers_in(&poll(&mut consumer).await), [1, 1]);
}

#[tokio::test]
async fn the_swinging_door_looks_across_batches_and_a_snapshot_ends_with_its_last_row() {
    let node = TestNode::with_stream(1);
    node.sql(&format!(
        "CREATE TOPIC live WITH ('mode' = 'live', {DOOR}); CREATE TOPIC past WITH ({DOOR})"
    ));
    let (mut live, mut seen) = (node.consumer("live", "live").await, Vec::new());
    for (time, n) in [0, 10, 20, 30, 25, 20, 15].into_iter().enumerate() {
        write(&node, time, &[n]);
        seen.extend(numbers_in(&drain(&mut live).await));
    }
    assert_eq!(seen, [0, 30]);

    assert_eq!(
        column(&node.run(&["consume", "--topic", "past", "--group", "past"], "").rows(), "n"),
        [0, 30, 15]
    );
    assert_eq!(node.subscription("past")["State"], "Completed");
}

/// Returns once retention has been through the region again, which a group that holds nothing shows.
async fn await_trimming(node: &TestNode) {
    let spec = "database: other, table: brief, retention: {ms: 1}";
    node.apply("Stream", "brief", spec).rows();
    node.sql(
        "CREATE TOPIC hasty WITH ('mode' = 'live', 'database' = 'other', 'retention.ms' = '1')",
    );
    node.consumer("hasty", "hasty").await.close().await.unwrap();
    for round in 1..=2 {
        node.run(&["write", "other.brief"], "n\n1\n").rows();
        eventually(|| node.subscription("hasty")["LostRows"] == round);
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
    let (mut edited, mut moved) =
        (node.consumer("edited", "edited").await, node.consumer("moved", "moved").await);
    for (first, values) in [(0, [1, 2]), (2, [3, 4])] {
        write(&node, first, &values);
        for consumer in [&mut edited, &mut moved] {
            let messages = poll(consumer).await;
            let settled = if first == 0 {
                consumer.commit(&messages).await
            } else {
                consumer.nack(&messages).await
            };
            settled.unwrap();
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

#[tokio::test]
async fn a_processor_that_is_added_gives_nobody_the_rows_that_another_holds() {
    let node = TestNode::with_stream(1);
    node.sql("CREATE TOPIC t WITH ('mode' = 'live')");
    write(&node, 0, &[1, 2]);
    let (mut holder, mut other) = (node.consumer("g", "t").await, node.consumer("g", "t").await);
    let held = poll(&mut holder).await;
    node.sql(&format!("ALTER TOPIC t WITH ({CHANGES})"));
    write(&node, 2, &[3, 3]);

    assert!(drain(&mut other).await.is_empty());
    holder.commit(&held).await.unwrap();
    assert_eq!(numbers_in(&drain(&mut other).await), [3]);
}
