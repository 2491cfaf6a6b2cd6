//! Writes over gRPC and through the Rust client. `runnel-ingest` tests the logic of the write path.

use arrow::array::{RecordBatch, record_batch};
use futures::{TryStreamExt, stream};
use runnel_client::{
    Reason,
    proto::{WriteRequest, streams_client::StreamsClient},
};
use runnel_model::ipc;

use crate::support::*;

/// Sends each `(sequence, rows)` on one gRPC call. Every call uses the same writer id.
async fn send(
    node: &TestNode,
    age_ms: u64,
    batches: Vec<(u64, RecordBatch)>,
) -> Result<(), tonic::Status> {
    let requests = batches.into_iter().map(move |(sequence, batch)| WriteRequest {
        stream: "db.rows".into(),
        rows: ipc::encode(&batch).unwrap(),
        writer: vec![7; 16].into(),
        sequence,
        age_ms,
    });
    let mut client = StreamsClient::connect(node.address.clone()).await.unwrap();
    client.write(stream::iter(requests)).await?.into_inner().try_collect::<Vec<_>>().await.map(drop)
}

#[tokio::test]
async fn a_batch_that_does_not_fit_changes_nothing_and_stops_its_writer() {
    let node = TestNode::with_stream(3);
    let unfit = record_batch!(("extra", Int64, [1, 2]), ("n", Float64, [1.0, 1.5])).unwrap();
    let mut writer = node.client().await.writer();
    for batch in [numbers(0..10), unfit, numbers(10..20)] {
        let _ = writer.send("db.rows", &batch).await;
    }
    let error = writer.flush().await.unwrap_err();
    assert_eq!((error.reason(), writer.acknowledged_rows()), (Reason::Invalid, 10));
    assert!(error.to_string().contains(r#"db.rows: column "n" is int64, but 1.5"#), "{error}");
    assert_eq!(sorted(column(&node.sql("(scan all from rows)"), "n")), sorted(0..10));
    assert_eq!(node.sql("DESCRIBE rows").len(), 3);
}

#[tokio::test]
async fn a_retry_after_a_restart_stores_nothing_twice() {
    let mut node = TestNode::with_stream(3);
    send(&node, 0, vec![(1, numbers(0..10)), (2, numbers(10..20))]).await.unwrap();
    node.restart();
    send(&node, 0, vec![(2, numbers(10..20)), (3, numbers(20..30))]).await.unwrap();
    assert_eq!(sorted(column(&node.sql("(scan all from rows)"), "n")), sorted(0..30));

    let too_old = send(&node, 8 * 24 * 3_600_000, vec![(3, numbers(20..30))]).await.unwrap_err();
    assert!(too_old.message().contains("over 7 days ago"), "{too_old}");
}

#[tokio::test]
async fn a_large_batch_becomes_several_messages() {
    let node = TestNode::start();
    node.write([numbers(0..200_000)]).await;
    node.sql("CREATE TOPIC everything");
    let messages = drain(&mut node.consumer("g", "everything").await).await;
    assert!(messages.len() > 1);
    assert!(numbers_in(&messages).into_iter().eq(0..200_000));
    assert!(messages.iter().flat_map(|message| message.offsets()).eq(0..200_000));
}

#[tokio::test]
async fn narrow_rows_in_a_wide_stream_are_read_a_little_at_a_time() {
    let node = TestNode::with_stream(2);
    node.sql("count := rows -> (aggregate count(*) as n)  CREATE TOPIC t WITH ('table' = 'rows')");
    let names = (0..500).map(|column| format!("c{column}")).collect::<Vec<_>>().join(",");
    node.run(&["write", "db.rows"], format!("{names}\n{}\n", ["1"; 500].join(","))).rows();
    node.write([numbers(0..20_000)]).await;

    let is_small = |rows: &RecordBatch| rows.num_rows() * rows.num_columns() < 3_000_000;
    let messages = drain(&mut node.consumer("g", "t").await).await;
    let scanned = node.client().await.query("(scan all from db.rows)").await.unwrap();
    for batches in
        [messages.into_iter().map(|message| message.rows().unwrap().clone()).collect(), scanned]
    {
        assert!(batches.iter().all(is_small));
        assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 20_001);
    }
    node.await_pipelines();
    assert_eq!(column(&node.sql("(scan all from count)"), "n"), [20_001]);
}

#[tokio::test]
async fn a_cluster_counts_the_bytes_that_it_stores_and_a_stream_those_that_were_written() {
    let node = TestNode::with_stream(1);
    node.write([numbers([7; 10_000])]).await;
    let written = node.sql("SHOW STREAMS")[0]["Bytes"].as_u64().unwrap();
    let stored = node.used_bytes().await;
    assert!(written > 160_000 && (1..written / 2).contains(&stored), "{stored} of {written}");
}
