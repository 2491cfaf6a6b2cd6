//! How leases begin and end.

use std::{ops::Range, time::Duration};

use runnel_env::Instant;
use runnel_leases::{FIRST_BACKOFF, Lease, Leases, UNNUMBERED_POLL};
use runnel_model::{Id, PartitionId};
use runnel_region::Commit;
use uuid::Uuid;

use super::values::*;

const ONE: Uuid = Uuid::from_u128(1);
const OTHER: Uuid = Uuid::from_u128(2);
const BOTH: &[Uuid] = &[ONE, OTHER];
const DURATION: Duration = Duration::from_mins(1);

/// [`ONE`] holds 0..10 and [`OTHER`] holds 10..20, each from its poll number 1.
fn two_leases(now: Instant) -> Leases {
    let mut leases = Leases::default();
    assert!(leases.deliver(PARTITION, 0..10, Lease::held(ONE, 1, false, now + DURATION)));
    assert!(leases.deliver(PARTITION, 10..20, Lease::held(OTHER, 1, false, now + DURATION)));
    leases
}

/// The leased rows, which must be one run.
fn leased(leases: &Leases) -> Range<u64> {
    let runs = Vec::from_iter(leases.leased(PARTITION));
    assert!(runs.len() <= 1, "{runs:?}");
    runs.into_iter().next().unwrap_or(0..0)
}

#[test]
fn a_lease_ends_when_its_time_is_up_or_its_holder_has_gone() {
    let now = any_instant();
    let mut leases = two_leases(now);
    leases.expire(BOTH, now + DURATION - MILLISECOND);
    assert_eq!((leased(&leases), leases.version()), (0..20, 0));
    leases.expire(&[OTHER], now);
    assert_eq!((leased(&leases), leases.version()), (10..20, 1));
    leases.expire(BOTH, now + DURATION);
    assert_eq!((leases.count(), leases.version()), (0, 2));
}

#[test]
fn a_member_releases_only_its_own_rows_but_commits_anyones() {
    let mut leases = two_leases(any_instant());
    leases.release(&delivered(0..15, None), ONE);
    assert_eq!(leased(&leases), 10..20);
    leases.release_committed(&delivered(0..15, None));
    assert_eq!(leased(&leases), 15..20);
}

#[test]
fn nacked_rows_wait_both_for_their_backoff_and_for_newer_rows() {
    let now = any_instant();
    let until = now + FIRST_BACKOFF;
    let nacked = || {
        let mut leases = two_leases(now);
        leases.nack(&delivered(0..10, None), ONE, now);
        leases
    };

    let mut leases = nacked();
    assert!(leases.in_flight()[&PARTITION].iter().eq([&(10..20)]));
    leases.expire(BOTH, until);
    assert_eq!(leased(&leases), 0..20);
    assert!(leases.stop_yielding(until));
    leases.expire(BOTH, until);
    assert_eq!(leased(&leases), 10..20);

    let mut leases = nacked();
    assert!(!leases.stop_yielding(now));
    leases.expire(BOTH, until - MILLISECOND);
    assert_eq!(leased(&leases), 0..20);
    leases.expire(BOTH, until);
    assert_eq!(leased(&leases), 10..20);
}

#[test]
fn a_retried_poll_releases_what_it_got_before_unless_it_has_no_number() {
    let now = any_instant();
    let mut leases = two_leases(now);
    leases.deliver(PARTITION, 20..30, Lease::held(ONE, UNNUMBERED_POLL, false, now + DURATION));
    leases.release_poll(ONE, 2);
    leases.release_poll(ONE, UNNUMBERED_POLL);
    assert_eq!(leased(&leases), 0..30);
    leases.release_poll(ONE, 1);
    assert_eq!(leased(&leases), 10..30);
}

#[test]
fn rows_count_as_redelivered_only_if_they_were_sent_before() {
    let now = any_instant();
    let lease = Lease::held(ONE, 2, false, now + DURATION);
    let mut leases = two_leases(now);
    leases.release(&delivered(0..10, None), ONE);
    leases.release_unsent(&delivered(15..20, None), OTHER);

    assert!(!leases.deliver(PARTITION, 0..10, lease));
    assert!(leases.deliver(PARTITION, 15..20, lease));
    assert_eq!(leases.redelivered_rows(), 10);
}

#[test]
fn a_new_epoch_ends_every_lease_and_earlier_receipts_do_not_touch_the_new_ones() {
    let now = any_instant();
    let lease = Lease::held(ONE, 2, false, now + DURATION);
    let mut leases = two_leases(now);
    assert!(leases.enter_epoch(Some(Id(5))));
    assert_eq!((leases.count(), leases.version()), (0, 1));
    assert!(leases.deliver(PARTITION, 0..10, lease));

    assert!(!leases.enter_epoch(None));
    leases.release(&delivered(0..10, None), ONE);
    leases.release_committed(&delivered(0..10, None));
    leases.grant(&delivered(10..20, None), lease);
    assert_eq!((leased(&leases), leases.redelivered_rows()), (0..10, 0));
}

#[test]
fn ordered_delivery_is_blocked_by_anothers_rows_and_by_nacked_rows_but_not_by_a_gap() {
    let now = any_instant();
    let mut leases = Leases::default();
    let blocks = |leases: &Leases, partition| {
        [ONE, OTHER].map(|member| leases.is_held_by_another(partition, SUBSCRIPTION, member))
    };
    let gap = Commit::empty(SUBSCRIPTION, PARTITION, None);
    let gap = Commit { lost: vec![0..2, 3..5], ..gap };
    leases.grant(&gap, Lease::held(ONE, 1, true, now + DURATION));
    assert_eq!(blocks(&leases, PARTITION), [false, false]);
    assert!(leases.in_flight().is_empty());

    leases.deliver(PARTITION, 5..10, Lease::held(ONE, 1, false, now + DURATION));
    assert_eq!(blocks(&leases, PARTITION), [false, true]);
    assert_eq!(blocks(&leases, PARTITION.copy_for(SUBSCRIPTION)), [false, true]);
    assert_eq!(blocks(&leases, PartitionId { index: 1, ..PARTITION }), [false, false]);

    leases.nack(&delivered(5..10, None), ONE, now);
    assert_eq!(blocks(&leases, PARTITION), [true, true]);
}
