//! The Kafka groups that the coordinator holds in memory, and the limits on their size. The
//! rebalance protocol itself is [`Group`].

#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use bytes::Bytes;
use futures::channel::oneshot::Receiver;
use kafka_protocol::ResponseError;
use runnel_catalog::Catalog;
use runnel_env::Instant;
use runnel_kafka::group::{
    Description, Generation, Group, MemberMetadata, Outcome, subscribed_topics,
};
use runnel_model::{Label, StreamName, limits};

/// How long a new coordinator waits for the members of a known group. It is longer than clients'
/// default heartbeat interval, so each learns of the change before its partitions go to another.
pub const FAILOVER_GRACE: Duration = Duration::from_secs(5);
/// The limit on the metadata and assignments of all groups together.
pub const MAX_MEMORY_BYTES: usize = 32 << 20;
/// What each member counts for besides its metadata and assignment.
const MEMBER_OVERHEAD_BYTES: usize = 512;

/// Identifies a Kafka group. A name belongs to no user until its group has a subscription, so until
/// then two users' groups of the same name are kept apart.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct GroupKey {
    pub user: Option<Label>,
    pub name: Label,
}

impl GroupKey {
    /// The group that `user` means by `name`.
    pub fn resolve(catalog: &Catalog, name: &Label, user: &Label) -> Self {
        Self { user: catalog.group_user(name, user), name: name.clone() }
    }
}

#[derive(Default)]
pub struct KafkaGroups {
    groups: HashMap<GroupKey, Group>,
    /// The groups that were known when the term began, and until when their members are awaited.
    awaited: Option<(HashSet<Label>, Instant)>,
}

impl KafkaGroups {
    /// The state of a new coordinator, whose predecessor may have had members in `known_groups`.
    pub fn awaiting(known_groups: impl IntoIterator<Item = Label>, now: Instant) -> Self {
        let awaited = (known_groups.into_iter().collect(), now + FAILOVER_GRACE);
        Self { groups: HashMap::new(), awaited: Some(awaited) }
    }

    /// Applies every group's timeouts, and forgets the groups that are empty.
    pub fn tick(&mut self, now: Instant) {
        self.awaited.take_if(|(_, until)| *until <= now);
        self.groups.retain(|_, group| {
            group.tick(now.into_std());
            !group.is_unused()
        });
    }

    /// Handles JoinGroup, within the limits on memory and on a group's members.
    pub fn join(
        &mut self,
        key: &GroupKey,
        member: &str,
        metadata: MemberMetadata,
        now: Instant,
    ) -> Outcome<Receiver<Generation>> {
        self.check_memory(metadata.bytes())?;
        let group = self.group(key);
        if group.members().filter(|(id, _)| *id != member).count() >= limits::KAFKA_GROUP_MEMBERS {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        group.join(member, metadata, now.into_std())
    }

    /// Handles SyncGroup, within the limit on memory.
    pub fn sync(
        &mut self,
        key: &GroupKey,
        member: &str,
        generation: i32,
        assignments: Vec<(String, Bytes)>,
        now: Instant,
    ) -> Outcome<Receiver<Bytes>> {
        self.check_memory(assignments.iter().map(|(_, assignment)| assignment.len()).sum())?;
        self.group(key).sync(member, generation, assignments, now.into_std())
    }

    pub fn describe(&self, key: &GroupKey) -> Description {
        self.groups.get(key).unwrap_or(&Group::new(None)).describe()
    }

    /// The members of a group that subscribe to `stream`.
    pub fn consuming(&self, key: &GroupKey, stream: &StreamName) -> Vec<Label> {
        let subscribes = |metadata| {
            subscribed_topics(metadata).any(|topic| topic.parse().as_ref() == Ok(stream))
        };
        let members = self.groups.get(key).into_iter().flat_map(Group::members);
        let members = members.filter(|(_, metadata)| subscribes(metadata));
        members.filter_map(|(id, _)| id.parse().ok()).collect()
    }

    /// The group, which is created empty if there is none.
    pub fn group(&mut self, key: &GroupKey) -> &mut Group {
        let awaited = self.awaited.as_ref().filter(|(known, _)| known.contains(&key.name));
        let grace_until = awaited.map(|(_, until)| until.into_std());
        self.groups.entry(key.clone()).or_insert_with(|| Group::new(grace_until))
    }

    fn check_memory(&self, added_bytes: usize) -> Outcome<()> {
        let bytes_of = |group: &Group| group.bytes() + group.member_count() * MEMBER_OVERHEAD_BYTES;
        if self.groups.values().map(bytes_of).sum::<usize>() + added_bytes > MAX_MEMORY_BYTES {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        Ok(())
    }
}
