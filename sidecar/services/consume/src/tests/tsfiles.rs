//! How rows are divided into TsFiles. The e2e suite reads what is in the files.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use itertools::Itertools;
use runnel_proto::{Message, Reason, message::Body};
use runnel_testing::numbers;

use super::fixture::*;
use crate::candidates::MAX_OPEN_FILE_AGE;

const FILES: (&str, &str) = ("format", "SubscriptionTsFileHandler");

fn offsets(files: &[Message]) -> Vec<Vec<u64>> {
    files.iter().map(offsets_of).collect()
}

#[tokio::test]
async fn duplicates_go_into_a_further_file_that_is_committed_on_its_own() {
    let fixture = Fixture::with_stream(1).await;
    fixture.write([numbers([1, 1, 2, 99]), numbers([2, 3, 1])]).await;
    fixture.create_topic("t", &[FILES, ("end-time", "50")]).await;
    let mut consumer = fixture.consumer("g", "t").await;
    let files = consumer.poll().await;
    assert_eq!(offsets(&files), [vec![0, 2, 5], vec![1, 4], vec![6]]);

    assert_eq!(consumer.commit_first(&files[0], 1).await.unwrap_err().reason, Reason::Invalid);
    consumer.commit(&files[..1]).await.unwrap();
    consumer.leave().await;
    let mut next = fixture.consumer("g", "t").await;
    assert_eq!(offsets(&next.drain().await), [vec![1, 4], vec![6]]);
    assert!(fixture.is_completed(&mut next).await);
}

#[tokio::test]
async fn rows_that_are_all_duplicates_take_several_polls_and_none_is_lost() {
    let fixture = Fixture::with_stream(1).await;
    fixture.write([numbers([7; 1_500])]).await;
    fixture.create_topic("t", &[FILES]).await;
    let files = fixture.consumer("g", "t").await.drain().await;
    assert!(files.iter().flat_map(offsets_of).eq(0..1_500));
    assert_eq!(fixture.row_counts("g").await.redelivered, 0);
}

#[tokio::test]
async fn many_devices_with_many_fields_do_not_make_a_huge_file() {
    let fixture = Fixture::with_stream(1).await;
    let devices: ArrayRef =
        Arc::new(StringArray::from_iter_values((0..1_000).map(|n| n.to_string())));
    let flags: ArrayRef = Arc::new(BooleanArray::from(vec![true; 1_000]));
    let fields = (0..100).map(|n| (format!("{n:0>100}"), flags.clone()));
    let batch = RecordBatch::try_from_iter(fields.chain([("device".into(), devices)])).unwrap();
    fixture.write([batch]).await;
    fixture.create_topic("t", &[FILES]).await;

    let files = fixture.consumer("g", "t").await.drain().await;
    assert!(files.iter().flat_map(offsets_of).eq(0..1_000));
    for file in &files {
        assert!(matches!(&file.body, Some(Body::Tsfile(bytes)) if bytes.len() < 17 << 20));
    }
}

#[tokio::test]
async fn a_live_topics_file_closes_by_size_or_else_by_age() {
    let fixture = Fixture::with_stream(1).await;
    fixture.create_topic("t", &[FILES, LIVE]).await;
    fixture.write((0..10).map(|batch| numbers(batch * 50_000..(batch + 1) * 50_000))).await;
    let mut consumer = fixture.consumer("g", "t").await;
    let row_counts = |files: Vec<Message>| files.iter().map(|file| file.row_count).collect_vec();
    assert_eq!(row_counts(consumer.drain().await), [400_000]);
    assert!(consumer.poll_now().await.more_soon);

    fixture.clock.advance(MAX_OPEN_FILE_AGE);
    assert_eq!(row_counts(consumer.drain().await), [100_000]);
    assert!(consumer.finds_nothing().await);
}
