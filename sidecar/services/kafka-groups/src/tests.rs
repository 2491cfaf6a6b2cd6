//! The limits on Kafka groups, and a new coordinator's wait for their members.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::GroupMaxSizeReached;
use runnel_kafka::group::MemberMetadata;
use runnel_model::limits;

use runnel_env::Env;

use crate::{FAILOVER_GRACE, GroupKey, KafkaGroups, MAX_MEMORY_BYTES};

fn label(text: &str) -> runnel_model::Label {
    text.parse().unwrap()
}

const TIMEOUT: Duration = Duration::from_mins(1);

fn key(name: &str) -> GroupKey {
    GroupKey { user: None, name: label(name) }
}

fn metadata(bytes: usize) -> MemberMetadata {
    MemberMetadata {
        client: String::new(),
        instance: None,
        host: String::new(),
        session_timeout: TIMEOUT,
        rebalance_timeout: TIMEOUT,
        protocol_type: "consumer".into(),
        protocols: vec![("range".into(), vec![0; bytes].into())],
    }
}

#[test]
fn a_full_group_takes_no_new_member_but_lets_its_own_rejoin() {
    let now = Env::system().now();
    let mut groups = KafkaGroups::default();
    let mut join = |group, member: &str| groups.join(&key(group), member, metadata(0), now).err();
    for member in 0..limits::KAFKA_GROUP_MEMBERS {
        assert_eq!(join("full", &member.to_string()), None);
    }
    assert_eq!(join("full", "new"), Some(GroupMaxSizeReached));
    assert_eq!(join("full", "0"), None);
    assert_eq!(join("other", "new"), None);
}

#[test]
fn all_groups_share_one_limit_on_memory_which_a_timeout_frees() {
    let now = Env::system().now();
    let mut groups = KafkaGroups::default();
    let half = MAX_MEMORY_BYTES / 2;
    let _joining = groups.join(&key("a"), "m", metadata(half), now).unwrap();
    assert_eq!(groups.join(&key("b"), "m", metadata(half), now).err(), Some(GroupMaxSizeReached));
    let assignments = vec![("m".into(), Bytes::from(vec![0; half]))];
    assert_eq!(groups.sync(&key("a"), "m", 1, assignments, now).err(), Some(GroupMaxSizeReached));

    // The first tick completes the join, and the second finds the member silent.
    groups.tick(now + TIMEOUT);
    groups.tick(now + 3 * TIMEOUT);
    assert!(groups.join(&key("b"), "m", metadata(half), now + 3 * TIMEOUT).is_ok());
}

#[test]
fn a_new_coordinator_delays_the_first_generation_only_of_known_groups() {
    let now = Env::system().now();
    let mut groups = KafkaGroups::awaiting([label("known")], now);
    let mut known = groups.join(&key("known"), "m", metadata(0), now).unwrap();
    let mut new = groups.join(&key("new"), "m", metadata(0), now).unwrap();

    groups.tick(now + FAILOVER_GRACE - Duration::from_millis(1));
    assert!(new.try_recv().unwrap().is_some());
    assert!(known.try_recv().unwrap().is_none());
    groups.tick(now + FAILOVER_GRACE);
    assert!(known.try_recv().unwrap().is_some());
}

#[test]
fn two_users_groups_of_one_name_are_kept_apart() {
    let mut groups = KafkaGroups::default();
    let [alice, bob] =
        ["alice", "bob"].map(|user| GroupKey { user: Some(label(user)), ..key("g") });
    let _joining = groups.join(&alice, "m", metadata(0), Env::system().now()).unwrap();
    assert_eq!([&alice, &bob].map(|key| groups.describe(key).members.len()), [1, 0]);
}
