//! Moving a group, and what that does to the messages that its members hold.

use runnel_proto::Reason;
use runnel_testing::{numbers, tens};

use super::{fixture::*, values::sorted};

#[tokio::test]
async fn a_snapshot_is_replayed_to_its_own_end_and_a_table_from_its_current_rows() {
    let fixture = Fixture::with_stream(2).await;
    fixture.start_pipeline("latest := rows -> (store table by device)").await;
    fixture.create_topic("t", &[]).await;
    fixture.write(tens(1)).await;
    fixture.wait_for_pipelines().await;
    let mut consumer = fixture.consumer("g", "t").await;
    assert_eq!(sorted(numbers_in(&consumer.drain().await)), sorted((0..10).chain(3..10)));

    fixture.write([numbers(10..20)]).await;
    fixture.wait_for_pipelines().await;
    consumer.seek("earliest").await;
    assert_eq!(sorted(numbers_in(&consumer.drain().await)), sorted((0..10).chain(13..20)));
    consumer.seek("latest").await;
    assert!(consumer.drain().await.is_empty());
}

#[tokio::test]
async fn a_commit_from_before_a_seek_is_refused_and_one_beside_it_is_kept() {
    let fixture = Fixture::with_batches(2).await;
    let mut holder = fixture.consumer("g", "t").await;
    let mut seeker = fixture.consumer("g", "t").await;
    let before = holder.poll().await;
    seeker.seek("earliest").await;
    let after = holder.poll().await;

    let mixed = [before[0].clone(), after[1].clone()];
    assert_eq!(holder.commit(&mixed).await.unwrap_err().reason, Reason::Stale);
    holder.leave().await;
    assert_eq!(numbers_in(&seeker.drain().await), sorted(0..10));
}

#[tokio::test]
async fn a_stream_that_an_edit_brings_in_is_not_moved_by_an_earlier_seek() {
    let fixture = Fixture::with_stream(1).await;
    fixture.write(tens(1)).await;
    fixture.create_topic("t", &[LIVE, ("table", "other")]).await;
    let mut consumer = fixture.consumer("g", "t").await;
    consumer.seek("latest").await;
    assert!(consumer.drain().await.is_empty());
    fixture.alter_topic("t", &[("table", "rows")]).await;
    assert_eq!(numbers_in(&consumer.drain().await), sorted(0..10));
}
