use std::collections::HashMap;

use proptest::prelude::*;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn member_metadata(protocols: &[&str]) -> MemberMetadata {
    MemberMetadata {
        client: "client".into(),
        instance: None,
        host: "host".into(),
        session_timeout: 10 * SECOND,
        rebalance_timeout: 30 * SECOND,
        protocol_type: "consumer".into(),
        protocols: protocols
            .iter()
            .map(|name| (name.to_string(), Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t")))
            .collect(),
    }
}

/// A stable group with the members `a` and `b`, in generation 1.
fn stable(now: Instant) -> Group {
    let mut group = Group::new(None);
    let mut first = group.join("a", member_metadata(&["sticky", "range"]), now).unwrap();
    let _second = group.join("b", member_metadata(&["range"]), now).unwrap();
    group.tick(now + INITIAL_REBALANCE_DELAY);
    let generation = first.try_recv().unwrap().unwrap();
    assert_eq!(
        (&*generation.protocol, &*generation.leader, generation.members.len()),
        ("range", "a", 2)
    );
    let mut assigned = group.sync("b", 1, Vec::new(), now).unwrap();
    assert_eq!(assigned.try_recv(), Ok(None));
    drop(group.sync("a", 1, vec![("b".into(), "yours".into())], now).unwrap());
    assert_eq!(assigned.try_recv(), Ok(Some("yours".into())));
    group
}

#[test]
fn a_member_that_lists_too_many_protocols_is_refused() {
    let join =
        |count| Group::new(None).join("a", member_metadata(&vec!["range"; count]), Instant::now());
    assert!(join(MAX_PROTOCOLS).is_ok() && join(MAX_PROTOCOLS + 1).is_err());
}

#[test]
fn an_expired_member_is_dropped_and_can_no_longer_commit() {
    let now = Instant::now();
    let mut group = stable(now);
    assert_eq!(group.heartbeat("a", 1, now + 9 * SECOND), Ok(()));
    assert_eq!(group.heartbeat("a", 1, now + 11 * SECOND), Err(ResponseError::RebalanceInProgress));
    assert_eq!(group.check_commit("a", 1, now + 11 * SECOND), Ok(()));
    assert_eq!(group.check_commit("b", 1, now + 11 * SECOND), Err(ResponseError::UnknownMemberId));
    assert_eq!(group.check_commit("", -1, now + 11 * SECOND), Err(ResponseError::UnknownMemberId));
}

#[test]
fn a_member_that_heartbeats_but_never_rejoins_is_dropped_at_the_rebalance_timeout() {
    let now = Instant::now();
    let mut group = stable(now);
    let mut joined = group.join("b", member_metadata(&["range"]), now).unwrap();
    for second in 1..30 {
        assert_eq!(
            group.heartbeat("a", 1, now + second * SECOND),
            Err(ResponseError::RebalanceInProgress)
        );
    }
    assert_eq!(joined.try_recv(), Ok(None));
    group.tick(now + 30 * SECOND);
    assert_eq!(joined.try_recv().unwrap().unwrap().leader, "b");
}

#[test]
fn a_member_with_no_protocol_in_common_is_refused() {
    let now = Instant::now();
    let refusal = stable(now).join("c", member_metadata(&["sticky"]), now).err();
    assert_eq!(refusal, Some(ResponseError::InconsistentGroupProtocol));
    assert_eq!(subscribed_topics(&member_metadata(&["range"])).collect::<Vec<_>>(), ["t"]);
}

#[test]
fn a_new_coordinator_lets_earlier_members_commit_and_waits_for_them() {
    let now = Instant::now();
    let mut group = Group::new(Some(now + 5 * SECOND));
    let mut joined = group.join("a", member_metadata(&["range"]), now).unwrap();
    assert_eq!(group.heartbeat("b", 7, now + SECOND), Err(ResponseError::RebalanceInProgress));
    assert_eq!((group.check_commit("b", 7, now + SECOND), joined.try_recv()), (Ok(()), Ok(None)));
    assert_eq!(group.check_commit("b", 7, now + 5 * SECOND), Err(ResponseError::UnknownMemberId));
    assert!(joined.try_recv().unwrap().is_some());
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn every_join_is_answered_and_only_the_latest_generation_commits(
        steps in prop::collection::vec((0..5, "[abc]", 0..8_u32), 0..40),
    ) {
        let mut now = Instant::now();
        let mut group = Group::new(None);
        let mut joining = HashMap::new();
        let mut generations = HashMap::new();
        for (step, id, seconds) in steps {
            now += seconds * SECOND;
            let generation = generations.get(&id).copied().unwrap_or(0);
            let latest = generations.values().copied().max();
            match step {
                0 | 1 => drop(joining.insert(id.clone(), group.join(&id, member_metadata(&["range"]), now).unwrap())),
                2 => drop(group.sync(&id, generation, Vec::new(), now)),
                3 => group.leave(&id, now),
                _ => prop_assert!(group.check_commit(&id, generation, now).is_err() || generation == latest.unwrap_or(0)),
            }
            joining.retain(|id, joined| match joined.try_recv() {
                Ok(Some(generation)) => generations.insert(id.clone(), generation.number).is_some_and(|previous| {
                    assert!(previous < generation.number);
                    false
                }),
                outcome => outcome.is_ok(),
            });
        }
        group.tick(now + 30 * SECOND);
        prop_assert!(joining.values_mut().all(|joined| joined.try_recv() != Ok(None)));
    }
}

#[test]
fn a_static_member_that_restarts_keeps_its_assignment_and_fences_its_old_self() {
    let now = Instant::now();
    let pod = || MemberMetadata { instance: Some("pod".into()), ..member_metadata(&["range"]) };
    let mut group = Group::new(None);
    let _joined = group.join("old", pod(), now).unwrap();
    group.tick(now + INITIAL_REBALANCE_DELAY);
    drop(group.sync("old", 1, vec![("old".into(), "yours".into())], now).unwrap());

    let generation = group.join("new", pod(), now).unwrap().try_recv().unwrap().unwrap();
    assert_eq!((generation.number, &*generation.leader), (1, "old"));
    assert_eq!(group.sync("new", 1, Vec::new(), now).unwrap().try_recv(), Ok(Some("yours".into())));
    assert_eq!(group.check_instance("old", Some("pod")), Err(ResponseError::FencedInstanceId));
    assert_eq!(group.member_count(), 1);
}
