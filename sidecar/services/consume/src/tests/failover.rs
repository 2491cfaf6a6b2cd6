//! A new coordinator, which has the list of members and none of their leases.

use std::time::Duration;

use runnel_catalog::Delivery;
use runnel_proto::Reason;

use super::{fixture::*, values::*};
use crate::members::MAX_REJOIN_WAIT;

#[tokio::test]
async fn nothing_is_delivered_until_every_member_has_said_what_it_holds() {
    let fixture = Fixture::with_batches(3).await;
    let mut holder = fixture.consumer_with("g", "t", one_message).await;
    let held = holder.poll().await;
    fixture.fail_over();

    let mut other = fixture.consumer("g", "t").await;
    let waiting = other.poll_now().await;
    assert!(waiting.messages.is_empty() && waiting.more_soon);
    assert_eq!(holder.commit(&held).await.unwrap_err().reason, Reason::NotJoined);
    let time_left = Duration::from_secs(1);
    let age = Delivery::default().redeliver_after - time_left;
    holder.join(true, &[(&held[0], age)]).await.unwrap();
    assert_eq!(numbers_in(&other.drain().await), sorted(10..30));

    fixture.clock.advance(time_left);
    assert_eq!(numbers_in(&other.drain().await), sorted(0..10));
}

#[tokio::test]
async fn a_member_that_rejoins_too_late_does_not_get_its_leases_back() {
    let fixture = Fixture::with_batches(1).await;
    let mut late = fixture.consumer("g", "t").await;
    let held = late.poll().await;
    fixture.fail_over();
    let mut other = fixture.consumer("g", "t").await;

    fixture.clock.advance(MAX_REJOIN_WAIT);
    late.join(true, &[(&held[0], Duration::ZERO)]).await.unwrap();
    assert_eq!(numbers_in(&other.poll().await), sorted(0..10));
}

#[tokio::test]
async fn a_member_that_has_timed_out_is_not_awaited_by_the_next_coordinator() {
    let fixture = Fixture::with_batches(1).await;
    let silent = fixture.consumer("g", "t").await;
    fixture.clock.advance(silent.registration.timeout);
    fixture.service.expire_members_once().await;
    fixture.fail_over();
    assert_eq!(numbers_in(&fixture.consumer("g", "t").await.poll().await), sorted(0..10));
}
