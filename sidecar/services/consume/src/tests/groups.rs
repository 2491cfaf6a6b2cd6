//! How the members of a group share a topic.

use std::{pin::pin, time::Duration};

use runnel_catalog::Delivery;
use runnel_leases::{MAX_BACKOFF, backoff};
use runnel_proto::Reason;
use runnel_testing::{numbers, tens};

use super::{fixture::*, values::*};
use crate::{
    member_requests::MemberRequest,
    request::{Poll, PollCall},
};

#[tokio::test]
async fn three_consumers_split_a_topic_and_a_dead_ones_messages_go_to_the_others() {
    let fixture = Fixture::with_batches(10).await;
    let timeout = Duration::from_secs(2);
    let short_session = |consumer: &mut Consumer| {
        one_message(consumer);
        consumer.registration.timeout = timeout;
    };
    let mut dying = fixture.consumer_with("g", "t", short_session).await;
    let mut others = [
        fixture.consumer_with("g", "t", one_message).await,
        fixture.consumer_with("g", "t", one_message).await,
    ];

    let first = dying.poll().await;
    dying.commit(&first).await.unwrap();
    let held = numbers_in(&dying.poll().await);
    let mut seen = numbers_in(&first);
    for index in 0..8 {
        let messages = others[index % 2].poll().await;
        others[index % 2].commit(&messages).await.unwrap();
        seen.extend(numbers_in(&messages));
    }
    assert_eq!(sorted(seen), sorted((0..100).filter(|n| !held.contains(n))));
    assert!(others[0].finds_nothing().await);

    fixture.clock.advance(timeout);
    assert_eq!(numbers_in(&others[0].poll().await), held);
    assert_eq!(numbers_in(&fixture.consumer("second", "t").await.drain().await), sorted(0..100));
}

#[tokio::test]
async fn a_partial_commit_counts_the_rows_that_the_topic_showed() {
    let fixture = Fixture::with_stream(1).await;
    fixture.write([numbers([1, 50, 2, 51, 52, 3, 53])]).await;
    fixture.create_topic("late", &[("start-time", "50")]).await;
    let mut consumer = fixture.consumer("g", "late").await;
    let messages = consumer.poll().await;
    consumer.commit_first(&messages[0], 2).await.unwrap();
    let remaining = consumer.poll().await;
    assert_eq!((numbers_in(&remaining), offsets_of(&remaining[0])), (vec![52, 53], vec![4, 6]));
}

#[tokio::test]
async fn a_message_that_is_nacked_a_hundred_times_still_comes() {
    let fixture = Fixture::with_batches(1).await;
    let mut consumer = fixture.consumer("g", "t").await;
    for count in 1..=100 {
        let messages = consumer.poll().await;
        assert_eq!(messages[0].delivery_count, count);
        consumer.nack(&messages).await;
        fixture.clock.advance(backoff(count) - MILLISECOND);
        assert!(consumer.finds_nothing().await);
        fixture.clock.advance(MILLISECOND);
    }
    assert_eq!(numbers_in(&consumer.poll().await), sorted(0..10));
    assert_eq!(fixture.row_counts("g").await.redelivered, 1_000);
}

#[tokio::test]
async fn messages_that_are_always_nacked_block_no_other_however_slow_the_consumer() {
    let fixture = Fixture::with_batches(10).await;
    let mut consumer = fixture.consumer_with("g", "t", one_message).await;
    let mut committed = Vec::new();
    while committed.len() < 80 {
        let messages = consumer.poll().await;
        if numbers_in(&messages)[0] < 20 {
            consumer.nack(&messages).await;
            // The consumer pauses for longer than the message backs off.
            fixture.clock.advance(2 * MAX_BACKOFF);
        } else {
            consumer.commit(&messages).await.unwrap();
            committed.extend(numbers_in(&messages));
        }
    }
    assert_eq!(committed, sorted(20..100));
    assert_eq!(fixture.row_counts("g").await.lag, 20);
}

#[tokio::test]
async fn a_message_that_is_held_too_long_comes_again() {
    let fixture = Fixture::with_batches(10).await;
    let redeliver_after = Duration::from_millis(200);
    fixture.declare_group(Delivery { redeliver_after, ..Delivery::default() }).await;
    let mut slow = fixture.consumer("g", "t").await;
    let mut other = fixture.consumer("g", "t").await;
    let held = slow.poll().await;
    fixture.clock.advance(redeliver_after - MILLISECOND);
    assert!(other.finds_nothing().await);
    fixture.clock.advance(MILLISECOND);
    assert_eq!(numbers_in(&held), numbers_in(&other.poll().await));
}

#[tokio::test]
async fn in_an_ordered_group_one_consumer_at_a_time_holds_a_partition() {
    let fixture = Fixture::with_batches(10).await;
    fixture.declare_group(Delivery { is_ordered: true, ..Delivery::default() }).await;
    let mut first = fixture.consumer_with("g", "t", one_message).await;
    let mut second = fixture.consumer_with("g", "t", one_message).await;
    let held = first.poll().await;
    assert!(second.finds_nothing().await);
    first.commit(&held).await.unwrap();
    assert_eq!(numbers_in(&second.poll().await), sorted(10..20));
}

#[tokio::test]
async fn a_replaced_consumer_cannot_commit() {
    let fixture = Fixture::with_batches(10).await;
    let named = |consumer: &mut Consumer| consumer.member.consumer = label("same");
    let mut old = fixture.consumer_with("g", "t", named).await;
    let messages = old.poll().await;
    let mut new = fixture.consumer_with("g", "t", named).await;
    assert_eq!(old.commit(&messages).await.unwrap_err().reason, Reason::Stale);
    assert_eq!(numbers_in(&new.poll().await), sorted(0..100));
}

#[tokio::test]
async fn another_groups_receipt_and_bytes_that_are_no_receipt_commit_nothing() {
    let fixture = Fixture::with_batches(1).await;
    let messages = fixture.consumer("g", "t").await.poll().await;
    let outsider = fixture.consumer("other", "t").await;
    assert_eq!(outsider.commit(&messages).await.unwrap_err().reason, Reason::Stale);
    let garbage = MemberRequest::Commit(vec![("garbage".into(), None)]);
    assert_eq!(outsider.request(garbage).await.unwrap_err().reason, Reason::Invalid);
    let counts = fixture.row_counts("g").await;
    assert_eq!([counts.lag, counts.in_flight, counts.committed], [10, 10, 0]);
}

#[tokio::test]
async fn a_retried_poll_gets_the_messages_of_the_response_that_was_lost() {
    let fixture = Fixture::with_batches(2).await;
    let mut consumer = fixture.consumer_with("g", "t", one_message).await;
    let lost = consumer.poll().await;
    consumer.poll_number -= 1;
    assert_eq!(consumer.poll().await, lost);
}

#[tokio::test]
async fn a_retry_that_may_take_nothing_still_frees_the_messages_that_were_lost() {
    let fixture = Fixture::with_batches(1).await;
    let mut consumer = fixture.consumer("g", "t").await;
    let lost = consumer.poll().await;
    consumer.poll_number -= 1;
    consumer.max_bytes = 0;
    assert!(consumer.finds_nothing().await);
    one_message(&mut consumer);
    assert_eq!(consumer.poll().await, lost);
}

#[tokio::test]
async fn a_waiting_poll_gets_new_rows_and_the_rows_of_a_member_that_leaves() {
    let fixture = Fixture::with_batches(0).await;
    let mut first = fixture.consumer("g", "t").await;
    let mut second = fixture.consumer("g", "t").await;
    let (polled, ()) = tokio::join!(first.try_poll(TEST_TIMEOUT), fixture.write(tens(1)));
    assert_eq!(numbers_in(&polled.unwrap().messages), sorted(0..10));
    let (polled, ()) = tokio::join!(second.try_poll(TEST_TIMEOUT), first.leave());
    assert_eq!(numbers_in(&polled.unwrap().messages), sorted(0..10));
}

#[tokio::test]
async fn a_poll_that_waits_does_not_keep_a_silent_member_in_its_group() {
    let fixture = Fixture::with_batches(0).await;
    let consumer = fixture.consumer("g", "t").await;
    let member = &consumer.member;
    let poll = Poll { wait: TEST_TIMEOUT, ..new_poll(member, 1) };
    let first_attempt = PollCall { attempt: 1, ..poll.call };
    let mut waiting = pin!(fixture.service.poll(poll, false));
    let state = fixture.service.coordinator().await.unwrap().state;
    while state.members.lock().check_poll(member, first_attempt, fixture.service.env.now()).is_err()
    {
        assert!(futures::poll!(&mut waiting).is_pending());
        tokio::task::yield_now().await;
    }
    fixture.clock.advance(consumer.registration.timeout);
    assert_eq!(waiting.await.unwrap_err().reason, Reason::NotJoined);
}

#[tokio::test]
async fn a_poll_that_is_left_waiting_ends_when_its_member_polls_again() {
    let fixture = Fixture::with_batches(0).await;
    let member = fixture.consumer("g", "t").await.member;
    let poll = || fixture.service.poll(Poll { wait: TEST_TIMEOUT, ..new_poll(&member, 0) }, false);
    let ended = tokio::select! {
        ended = poll() => ended,
        ended = poll() => ended,
    };
    assert!(ended.unwrap_err().message.contains("a later poll"));
}
