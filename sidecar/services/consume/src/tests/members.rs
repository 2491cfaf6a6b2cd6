//! Sessions, the replacement of an instance, and which poll is the current one.

use std::time::Duration;

use runnel_env::Instant;
use runnel_error::Result;
use runnel_proto::Reason;

use super::values::*;
use crate::{
    members::{MAX_REJOIN_WAIT, Members},
    request::{MemberId, Poll, PollCall},
};

const TIMEOUT: Duration = Duration::from_secs(30);

fn joined(member: &MemberId, now: Instant) -> Members {
    let mut members = Members::default();
    members.join(member, registration(member, TIMEOUT), false, now).unwrap();
    members
}

fn after_failover(members: &Members, now: Instant) -> Members {
    Members::awaiting([(label("g"), members.registrations(&label("g"), now))], now)
}

fn reason<T>(outcome: Result<T>) -> Option<Reason> {
    outcome.err().map(|error| error.reason)
}

#[test]
fn a_session_lasts_for_its_timeout_after_each_heartbeat() {
    let start = any_instant();
    let member = member("c", 1);
    let mut members = joined(&member, start);
    let renewed = start + TIMEOUT - MILLISECOND;
    members.heartbeat(&member, renewed).unwrap();

    let consuming = |now| members.consuming(&label("g"), &label("t"), now).len();
    assert_eq!(consuming(renewed + TIMEOUT - MILLISECOND), 1);
    assert_eq!(consuming(renewed + TIMEOUT), 0);
    assert_eq!(reason(members.heartbeat(&member, renewed + TIMEOUT)), Some(Reason::NotJoined));
    members.remove_timed_out(renewed + TIMEOUT);
    assert_eq!(members.groups().count(), 0);
}

#[test]
fn beginning_a_poll_renews_the_session_and_waiting_in_it_does_not() {
    let start = any_instant();
    let member = member("c", 1);
    let mut members = joined(&member, start);
    let poll = new_poll(&member, 1);
    let began = start + TIMEOUT / 2;
    members.begin_poll(&poll, true, began).unwrap();

    members.check_poll(&member, poll.call, began + TIMEOUT - MILLISECOND).unwrap();
    let checked = members.check_poll(&member, poll.call, began + TIMEOUT);
    assert_eq!(reason(checked), Some(Reason::NotJoined));
}

#[test]
fn a_replaced_instance_can_neither_resume_nor_remove_its_successor() {
    let now = any_instant();
    let old = member("c", 1);
    let new = member("c", 2);
    let mut members = joined(&old, now);
    members.join(&new, registration(&new, TIMEOUT), false, now).unwrap();

    assert_eq!(reason(members.heartbeat(&old, now)), Some(Reason::Stale));
    let resume =
        |members: &mut Members, now| members.join(&old, registration(&old, TIMEOUT), true, now);
    assert_eq!(reason(resume(&mut members, now)), Some(Reason::Stale));
    members.leave(&old);
    members.heartbeat(&new, now).unwrap();

    // The name is free again once the successor has timed out.
    resume(&mut members, now + TIMEOUT).unwrap();
}

#[test]
fn a_later_poll_supersedes_an_earlier_one_whichever_arrives_first() {
    let now = any_instant();
    let member = member("c", 1);
    let mut members = joined(&member, now);
    let [first, second, third] = [1, 2, 3].map(|number| new_poll(&member, number));
    members.begin_poll(&first, true, now).unwrap();
    members.begin_poll(&third, true, now).unwrap();

    assert_eq!(reason(members.check_poll(&member, first.call, now)), Some(Reason::Unavailable));
    assert_eq!(reason(members.begin_poll(&second, true, now)), Some(Reason::Unavailable));
    members.check_poll(&member, third.call, now).unwrap();

    // A retry has the same number, and an unnumbered poll is always taken for the latest.
    for number in [3, 0] {
        members.begin_poll(&new_poll(&member, number), true, now).unwrap();
    }
}

#[test]
fn only_the_latest_attempt_of_the_current_call_may_go_on() {
    let now = any_instant();
    let member = member("c", 1);
    let mut members = joined(&member, now);
    let poll = new_poll(&member, 1);
    let attempt = |attempt| Poll { call: PollCall { attempt, ..poll.call }, ..poll.clone() };
    members.begin_poll(&attempt(2), true, now).unwrap();
    assert!(members.begin_poll(&attempt(1), true, now).is_err());
    assert!(members.begin_poll(&attempt(2), true, now).is_err());
    members.begin_poll(&attempt(3), false, now).unwrap();

    members.begin_poll(&new_poll(&member, 1), true, now).unwrap();
    assert!(members.begin_poll(&attempt(4), false, now).is_err());
}

#[test]
fn a_poll_that_its_retry_or_a_join_has_overtaken_is_refused() {
    let now = any_instant();
    let member = member("c", 1);
    let mut members = joined(&member, now);
    let sent = |sequence| Poll { sequence, ..new_poll(&member, 1) };
    members.begin_poll(&sent(2), true, now).unwrap();
    assert!(members.begin_poll(&sent(1), true, now).is_err());

    members.refuse_polls_before(&member, 4, now).unwrap();
    assert!(members.begin_poll(&sent(3), true, now).is_err());
    members.begin_poll(&sent(4), true, now).unwrap();
}

#[test]
fn joining_again_ends_the_current_poll_only_if_the_registration_changes() {
    let now = any_instant();
    let member = member("c", 1);
    let mut members = joined(&member, now);
    let poll = new_poll(&member, 1);
    members.begin_poll(&poll, true, now).unwrap();

    let mut registration = registration(&member, TIMEOUT);
    members.join(&member, registration.clone(), true, now).unwrap();
    members.check_poll(&member, poll.call, now).unwrap();
    registration.topics.push(label("u"));
    members.join(&member, registration, true, now).unwrap();
    assert!(members.check_poll(&member, poll.call, now).is_err());
}

#[test]
fn a_new_coordinator_awaits_a_member_on_its_own_topics_until_it_rejoins() {
    let now = any_instant();
    let member = member("c", 1);
    let mut members = after_failover(&joined(&member, now), now);
    assert!(members.is_any_awaited(&label("g"), &label("t"), now));
    assert!(!members.is_any_awaited(&label("g"), &label("u"), now));
    assert_eq!(reason(members.heartbeat(&member, now)), Some(Reason::NotJoined));

    members.join(&member, registration(&member, TIMEOUT), true, now).unwrap();
    assert!(!members.is_any_awaited(&label("g"), &label("t"), now));
    members.heartbeat(&member, now).unwrap();
}

#[test]
fn a_member_is_awaited_for_its_timeout_or_the_maximum_whichever_is_shorter() {
    let now = any_instant();
    let member = member("c", 1);
    let short = Duration::from_secs(1);
    for (timeout, wait) in [(TIMEOUT, MAX_REJOIN_WAIT), (short, short)] {
        let mut members = Members::default();
        members.join(&member, registration(&member, timeout), false, now).unwrap();
        let members = after_failover(&members, now);
        assert!(members.is_awaited(&member, now + wait - MILLISECOND));
        assert!(!members.is_awaited(&member, now + wait));
    }
}
