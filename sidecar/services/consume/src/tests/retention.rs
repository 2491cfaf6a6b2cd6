//! What a group is told of the rows that retention removed before it read them.

use std::time::Duration;

use runnel_model::Retention;
use runnel_testing::{numbers, tens};

use super::{fixture::*, values::*};
use crate::member_requests::MemberRequest;

#[tokio::test]
async fn a_gap_goes_to_one_member_at_a_time_until_it_is_committed() {
    let fixture = Fixture::with_stream(1).await;
    fixture.create_topic("t", &[LIVE, ("retention.ms", "1")]).await;
    fixture.write(tens(2)).await;
    let mut first = fixture.consumer("g", "t").await;
    let mut second = fixture.consumer("g", "t").await;
    fixture.cluster.declare_rows(1, Retention::of_age(Some(MILLISECOND))).await;
    fixture.clock.advance(Duration::from_hours(1));
    fixture.write([numbers(20..30)]).await;
    fixture.apply_retention().await;

    let polled = first.poll_now().await;
    assert_eq!(numbers_in(&polled.messages), sorted(20..30));
    assert_eq!(Vec::from_iter(polled.gaps.iter().map(|gap| gap.lost_rows)), [20]);
    first.commit(&polled.messages).await.unwrap();
    assert!(second.finds_nothing().await);

    first.leave().await;
    assert_eq!(second.poll_now().await.gaps, polled.gaps);
    let commit = MemberRequest::Commit(vec![(polled.gaps[0].receipt.clone(), None)]);
    second.request(commit).await.unwrap();
    second.leave().await;
    assert!(fixture.consumer("g", "t").await.finds_nothing().await);
    let counts = fixture.row_counts("g").await;
    assert_eq!([counts.lost, counts.committed, counts.lag], [20, 10, 0]);
}

#[tokio::test]
async fn a_tables_changes_are_held_up_to_the_topics_limit() {
    let fixture = Fixture::with_stream(1).await;
    fixture.start_pipeline("latest := rows -> (store table by n)").await;
    let settings = [("mode", "incremental"), ("table", "latest"), ("retention.ms", "3600000")];
    fixture.create_topic("t", &settings).await;
    fixture.consumer("g", "t").await.leave().await;
    fixture.write([numbers(0..4)]).await;
    fixture.wait_for_pipelines().await;
    fixture.apply_retention().await;
    assert_eq!(fixture.row_counts("g").await.lost, 0);

    fixture.clock.advance(Duration::from_hours(2));
    fixture.apply_retention().await;
    assert_eq!(fixture.row_counts("g").await.lost, 4);
}
