//! Consuming batches that are in blocks.

use arrow::array::RecordBatch;
use runnel_proto::Message;
use runnel_testing::numbers;

use super::fixture::*;

#[tokio::test]
async fn repacking_changes_neither_messages_nor_the_receipts_that_are_out() {
    let fixture = Fixture::with_batches(6).await;
    let as_written = fixture.consumer("before", "t").await.drain().await;
    let mut halfway = fixture.consumer_with("halfway", "t", one_message).await;
    let held = halfway.poll().await;
    halfway.commit_first(&held[0], 3).await.unwrap();
    let held = halfway.poll().await;

    fixture.cluster.repack().await;
    let repacked = fixture.consumer("after", "t").await.drain().await;
    let contents = |messages: &[Message]| {
        Vec::from_iter(messages.iter().map(|message| (rows_of(message), offsets_of(message))))
    };
    assert_eq!(contents(&repacked), contents(&as_written));

    halfway.commit(&held).await.unwrap();
    assert_eq!(numbers_in(&halfway.drain().await), Vec::from_iter(10..60));
    assert_eq!(fixture.row_counts("halfway").await.committed, 60);
}

#[tokio::test]
async fn a_poll_fills_up_from_a_block_that_is_larger_than_its_budget() {
    let fixture = Fixture::with_batches(400).await;
    let poll = async |group| {
        fixture
            .consumer_with(group, "t", |consumer| consumer.max_bytes = 3_000)
            .await
            .poll()
            .await
            .len()
    };
    let as_written = poll("before").await;
    fixture.cluster.repack().await;
    assert!(as_written > 1);
    assert_eq!(poll("after").await, as_written);
}

#[tokio::test]
async fn a_batch_in_a_block_is_split_if_it_lacks_many_columns() {
    let fixture = Fixture::with_batches(0).await;
    let column = |number| (format!("c{number}"), numbers([0])["n"].clone());
    let wide = RecordBatch::try_from_iter((0..100).map(column)).unwrap();
    fixture.write([numbers(0..12_000), numbers(12_000..12_010), wide]).await;
    fixture.cluster.repack().await;
    let mut consumer =
        fixture.consumer_with("g", "t", |consumer| consumer.max_bytes = 64 << 20).await;
    let messages = consumer.poll().await;
    assert_eq!(messages.len(), 4);
    assert_eq!(numbers_in(&messages[..3]), Vec::from_iter(0..12_010));
}
