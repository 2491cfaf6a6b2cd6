//! Finding the batches for a Kafka fetch.

use std::time::Duration;

use itertools::Itertools;
use runnel_cluster::Handler;
use runnel_model::Retention;

use super::fixture::Fixture;
use crate::offsets::{LocateBatches, OffsetToLocate};

/// The starts of the batches that are found for each offset and limit, in the first partition.
async fn locate(fixture: &Fixture, fetches: &[(u64, u64)], limit_bytes: u64) -> Vec<Vec<u64>> {
    let (partition, leader) = fixture.partition(0).await;
    let fetches = fetches.iter();
    let wanted = fetches.map(|&(offset, limit_bytes)| OffsetToLocate {
        partition,
        offset,
        limit_bytes,
        skips_expired: false,
    });
    let request = LocateBatches { region: leader.index, wanted: wanted.collect(), limit_bytes };
    let located = fixture.service.handle(request).await.unwrap();
    located
        .iter()
        .map(|(_, batches)| batches.iter().map(|batch| batch.start).collect_vec())
        .collect()
}

#[tokio::test]
async fn a_fetch_gets_at_least_one_batch_and_stops_at_either_limit() {
    let fixture = Fixture::with_stream(1).await;
    fixture.write(0, 4).await;
    let batch_bytes = fixture.log(0).await.bytes / 4;
    let fetches = [(15, 1), (15, batch_bytes + 1), (40, 1)];
    assert_eq!(locate(&fixture, &fetches, 1 << 20).await, [vec![10], vec![10, 20], vec![]]);
    assert_eq!(locate(&fixture, &fetches, 1).await, [vec![10], vec![], vec![]]);
}

#[tokio::test]
async fn a_fetch_does_not_get_rows_that_are_due_to_expire() {
    let fixture = Fixture::with_stream(1).await;
    fixture.cluster.declare_rows(1, Retention::of_age(Some(Duration::from_hours(1)))).await;
    fixture.write(0, 1).await;
    fixture.clock.advance(Duration::from_hours(2));
    fixture.write(0, 1).await;
    assert_eq!(locate(&fixture, &[(0, 1), (10, 1)], 1 << 20).await, [vec![], vec![10]]);
}
