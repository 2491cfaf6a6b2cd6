//! Which rows of a stream expire, and which of those are held for a reader.

use std::time::Duration;

use runnel_model::{
    Retention, limits,
    rejected::{self, Reason, RejectedRow},
};
use runnel_region::{AppendBuilder, count_rows};

use super::fixture::Fixture;

const HOUR: Duration = Duration::from_hours(1);

fn at_most(bytes: u64) -> Retention {
    Retention { bytes: Some(bytes), ms: None }
}

/// The first position that is stored in the first partition, and the first that has not expired.
async fn starts(fixture: &Fixture) -> (u64, u64) {
    fixture.apply_retention().await;
    let log = fixture.log(0).await;
    (log.start, log.kept.position)
}

#[tokio::test]
async fn rows_expire_by_their_arrival_and_go_at_once_if_no_reader_holds_them() {
    let fixture = Fixture::with_stream(1).await;
    fixture.cluster.declare_rows(1, Retention::of_age(Some(HOUR))).await;
    fixture.write(0, 2).await;
    fixture.clock.advance(HOUR / 2);
    fixture.write(0, 1).await;
    assert_eq!(starts(&fixture).await, (0, 0));
    fixture.clock.advance(HOUR * 3 / 4);
    assert_eq!(starts(&fixture).await, (20, 20));
    fixture.clock.advance(HOUR);
    assert_eq!(starts(&fixture).await, (30, 30));
}

#[tokio::test]
async fn a_stream_keeps_no_more_than_its_limit_in_bytes_but_always_its_newest_batch() {
    let fixture = Fixture::with_stream(1).await;
    fixture.write(0, 5).await;
    let batch_bytes = fixture.log(0).await.bytes / 5;
    for (limit, start) in [(3 * batch_bytes, 20), (3 * batch_bytes - 1, 30), (1, 40)] {
        fixture.cluster.declare_rows(1, at_most(limit)).await;
        assert_eq!(starts(&fixture).await, (start, start), "{limit} bytes");
    }
}

#[tokio::test]
async fn what_a_small_partition_leaves_of_the_limit_goes_to_the_large_one() {
    let fixture = Fixture::with_stream(2).await;
    fixture.write(0, 10).await;
    let large = u16::from(fixture.log(0).await.end == 0);
    let small = 1 - large;
    let batch_bytes = fixture.log(large).await.bytes / 10;
    // Some other device goes to the other partition.
    for device in 1..7 {
        if fixture.log(small).await.end == 0 {
            fixture.write(device, 1).await;
        }
    }
    fixture.cluster.declare_rows(2, at_most(6 * batch_bytes)).await;
    fixture.apply_retention().await;
    assert_eq!(fixture.log(small).await.kept_rows(), 10);
    assert_eq!(fixture.log(large).await.kept_rows(), 50);
}

#[tokio::test]
async fn a_reader_holds_expired_rows_up_to_its_topics_limit_and_the_others_are_its_gap() {
    let fixture = Fixture::with_stream(1).await;
    fixture.write(0, 10).await;
    let batch_bytes = fixture.log(0).await.bytes / 10;
    let limit = (2 * batch_bytes + 1).to_string();
    fixture.subscribe("g", &[("mode", "live"), ("retention.bytes", &limit)]).await;
    fixture.cluster.declare_rows(1, at_most(2 * batch_bytes)).await;

    assert_eq!(starts(&fixture).await, (50, 80));
    assert_eq!(fixture.pending("g").await, Some(50..100));
    let (partition, leader) = fixture.partition(0).await;
    let state = leader.state();
    let progress = state.progress(&fixture.assignment("g")).unwrap();
    assert_eq!(count_rows(&progress.gaps(state.log(partition))), 50);
}

#[tokio::test]
async fn a_snapshot_holds_its_rows_until_it_is_abandoned() {
    let fixture = Fixture::with_stream(1).await;
    fixture.write(0, 2).await;
    fixture.subscribe("g", &[]).await;
    fixture.cluster.declare_rows(1, Retention::of_age(Some(HOUR))).await;
    fixture.clock.advance(2 * HOUR);
    assert_eq!(starts(&fixture).await, (0, 20));
    fixture.clock.advance(365 * 24 * HOUR);
    assert_eq!(starts(&fixture).await, (20, 20));
}

#[tokio::test]
async fn no_reader_holds_rows_of_rejected_past_its_age() {
    let fixture = Fixture::with_stream(1).await;
    fixture
        .subscribe("g", &[("mode", "live"), ("table", "_rejected"), ("retention.bytes", "-1")])
        .await;
    let assignment = fixture.assignment("g");
    let row = RejectedRow { reason: Reason::Invalid, error: "why".into(), row: "{}".into() };
    let now_nanos = fixture.service.env.unix_nanos();
    let rows = rejected::batch(&"rows".parse().unwrap(), &[row], now_nanos).unwrap();
    let mut builder = AppendBuilder::default();
    builder.add_rejected(&assignment.stream, assignment.region, rows).unwrap();
    let leader = fixture.service.regions.leader(assignment.region).await.unwrap();
    leader.commit(builder.into_proposal(now_nanos)).await.unwrap();

    fixture.apply_retention().await;
    assert_eq!(leader.state().log(assignment.partition).start, 0);
    fixture.clock.advance(limits::REJECTED_AGE * 2);
    fixture.apply_retention().await;
    assert_eq!(leader.state().log(assignment.partition).start, 1);
}

#[tokio::test]
async fn rows_in_a_block_expire_and_are_trimmed_batch_by_batch() {
    let fixture = Fixture::with_stream(1).await;
    fixture.cluster.declare_rows(1, Retention::of_age(Some(Duration::from_mins(210)))).await;
    for _ in 0..4 {
        fixture.clock.advance(Duration::from_hours(1));
        fixture.write(0, 2).await;
    }
    let written = fixture.log(0).await;
    fixture.cluster.repack().await;
    let repacked = fixture.log(0).await;
    assert!(repacked.stored_bytes < written.stored_bytes / 2 && repacked.bytes == written.bytes);

    let (partition, leader) = fixture.partition(0).await;
    let block = leader.stored_at(partition, 0).unwrap().payload_key(partition);
    for hours in 1..=4 {
        fixture.clock.advance(Duration::from_hours(1));
        fixture.apply_retention().await;
        let log = fixture.log(0).await;
        assert_eq!((log.start, log.kept.position), (20 * hours, 20 * hours));
        assert_eq!(log.bytes, written.bytes / 4 * (4 - hours));
        assert_eq!(leader.state().holds(&block), hours < 4);
    }
    assert_eq!(fixture.log(0).await.stored_bytes, 0);
}
