//! Failed deliveries: their count, their backoff and their limit, and rows that a member rejects.

use std::{num::NonZeroU32, time::Duration};

use runnel_catalog::Delivery;
use runnel_error::Result;
use runnel_leases::{MAX_BACKOFF, backoff};
use runnel_proto::{Message, Reason};
use runnel_testing::numbers;

use super::{fixture::*, values::*};
use crate::{member_requests::MemberRequest, request::Rejection};

async fn with_limit(batches: i64, limit: u32) -> Fixture {
    let fixture = Fixture::with_batches(batches).await;
    let max_deliveries = NonZeroU32::new(limit);
    fixture.declare_group(Delivery { max_deliveries, ..Delivery::default() }).await;
    fixture
}

async fn reject(consumer: &Consumer, message: &Message, rows: &[u32]) -> Result<()> {
    let rejection = Rejection::new(message.receipt.clone(), rows.to_vec(), "bad".into());
    consumer.request(MemberRequest::Reject(vec![rejection])).await
}

async fn count_rejected(fixture: &Fixture) -> u32 {
    fixture.create_topic("rejected", &[("table", "_rejected")]).await;
    let messages = fixture.consumer("audit", "rejected").await.drain().await;
    messages.iter().map(|message| message.row_count).sum()
}

fn counts(messages: &[Message]) -> Vec<u32> {
    messages.iter().map(|message| message.delivery_count).collect()
}

#[test]
fn the_backoff_doubles_up_to_its_limit() {
    let millis = [1, 2, 3, 9, 10, u32::MAX].map(|failures| backoff(failures).as_millis());
    assert_eq!(millis, [100, 200, 400, 25_600, 30_000, 30_000]);
}

#[tokio::test]
async fn a_message_that_is_held_too_long_backs_off_from_its_second_failure() {
    let fixture = Fixture::with_batches(1).await;
    let mut consumer = fixture.consumer("g", "t").await;
    for count in [1, 2] {
        assert_eq!(counts(&consumer.poll().await), [count]);
        fixture.clock.advance(Delivery::default().redeliver_after);
    }
    assert!(consumer.finds_nothing().await);
    fixture.clock.advance(backoff(2));
    assert_eq!(counts(&consumer.poll().await), [3]);
}

#[tokio::test]
async fn the_count_survives_a_failover_and_the_limit_sets_the_message_aside() {
    let fixture = with_limit(1, 3).await;
    let mut consumer = fixture.consumer("g", "t").await;
    for count in 1..=3 {
        let messages = consumer.poll().await;
        assert_eq!(counts(&messages), [count]);
        consumer.nack(&messages).await;
        fixture.fail_over();
        consumer.join(true, &[]).await.unwrap();
    }
    fixture.write([numbers([10])]).await;
    assert_eq!(numbers_in(&consumer.drain().await), [10]);
    assert_eq!((fixture.row_counts("g").await.lag, count_rejected(&fixture).await), (0, 10));
}

#[tokio::test]
async fn a_message_that_kills_its_consumers_takes_no_other_with_it() {
    let fixture = with_limit(3, 2).await;
    let mut committed = Vec::new();
    for _ in 0..3 {
        let mut consumer = fixture.consumer("g", "t").await;
        while let messages = consumer.poll_now().await.messages
            && !messages.is_empty()
            && !numbers_in(&messages).contains(&15)
        {
            consumer.commit(&messages).await.unwrap();
            committed.extend(numbers_in(&messages));
        }
        consumer.leave().await;
        fixture.clock.advance(MAX_BACKOFF);
    }
    assert_eq!(committed, sorted((0..10).chain(20..30)));
    assert_eq!(count_rejected(&fixture).await, 10);
}

#[tokio::test]
async fn a_release_a_partial_commit_and_a_seek_count_as_no_failure() {
    let fixture = with_limit(1, 1).await;
    let mut consumer = fixture.consumer("g", "t").await;
    let receipts = vec![consumer.poll().await[0].receipt.clone()];
    consumer.request(MemberRequest::Release(receipts)).await.unwrap();
    let messages = consumer.poll().await;
    consumer.commit_first(&messages[0], 4).await.unwrap();
    let messages = consumer.poll().await;
    consumer.nack(&messages).await;
    consumer.seek("earliest").await;
    assert_eq!(counts(&consumer.poll().await), [1]);
    assert_eq!(count_rejected(&fixture).await, 0);
}

#[tokio::test]
async fn only_the_holder_rejects_rows_and_each_is_set_aside_once() {
    let fixture = Fixture::with_batches(1).await;
    let mut holder = fixture.consumer("g", "t").await;
    let mut other = fixture.consumer("g", "t").await;
    let message = holder.poll().await.remove(0);
    assert_eq!(reject(&other, &message, &[]).await.unwrap_err().reason, Reason::Stale);
    assert_eq!(reject(&holder, &message, &[10]).await.unwrap_err().reason, Reason::Invalid);
    reject(&holder, &message, &[7, 2, 7]).await.unwrap();
    reject(&holder, &message, &[2, 3]).await.unwrap();

    fixture.clock.advance(Duration::from_hours(1));
    assert_eq!(numbers_in(&other.poll().await), [0, 1, 4, 5, 6, 8, 9]);
    assert_eq!(reject(&holder, &message, &[]).await.unwrap_err().reason, Reason::Stale);
    assert_eq!(count_rejected(&fixture).await, 3);
}
