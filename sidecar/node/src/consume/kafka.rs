//! The coordinator's part in Kafka groups. It stores nothing: when it changes, members join the next.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::channel::oneshot::Receiver;
use kafka_protocol::ResponseError;
use runnel_kafka::group::{Applicant, Description, Generation, Group, Outcome, subscribed_topics};
use runnel_model::{Label, StreamName, limits};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::coordinator::Coordinator;
use crate::{Node, access::Caller, catalog::Catalog, cluster::Ask, error::Result};

/// Longer than clients leave between heartbeats by default, so that each learns of a new coordinator
/// before its partitions go to another.
const HAND_OVER: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(100);
/// For what the members of all groups have sent.
const MEMORY_BYTES: usize = 32 << 20;
const MEMBER_OVERHEAD_BYTES: usize = 512;

/// A group's user and name. Until it has subscribed, the name alone is nobody's.
type Key = (Option<Label>, Label);

#[derive(Default)]
pub(super) struct KafkaGroups {
    groups: HashMap<Key, Group>,
    /// The groups that were known when the term began, and until when their members are awaited.
    awaited: Option<(HashSet<Label>, Instant)>,
}

impl KafkaGroups {
    pub(super) fn awaited(catalog: &Catalog, now: Instant) -> Self {
        let known = catalog.kafka_subscriptions.iter().map(|it| it.group.clone()).collect();
        Self { groups: HashMap::new(), awaited: Some((known, now + HAND_OVER)) }
    }

    pub(super) fn tick(&mut self, now: Instant) {
        self.awaited.take_if(|(_, until)| *until <= now);
        self.groups.retain(|_, group| {
            group.tick(now);
            !group.is_unused()
        });
    }

    /// The members that want `stream`.
    pub(super) fn consuming(
        &self,
        catalog: &Catalog,
        group: &Label,
        stream: &StreamName,
    ) -> Vec<Label> {
        let members = self.groups.get(&(catalog.tenant(group, &Label::root_user()), group.clone()));
        let wants = |applicant| {
            subscribed_topics(applicant).any(|topic| topic.parse().as_ref() == Ok(stream))
        };
        let members = members
            .into_iter()
            .flat_map(Group::applicants)
            .filter(|(_, applicant)| wants(applicant));
        members.filter_map(|(id, _)| id.parse().ok()).collect()
    }

    fn group(&mut self, key: &Key) -> &mut Group {
        let until = self
            .awaited
            .as_ref()
            .filter(|(known, _)| known.contains(&key.1))
            .map(|(_, until)| *until);
        self.groups.entry(key.clone()).or_insert_with(|| Group::new(until))
    }

    fn check_room(&self, added_bytes: usize) -> Outcome<()> {
        let bytes = self
            .groups
            .values()
            .map(|group| group.bytes() + group.member_count() * MEMBER_OVERHEAD_BYTES);
        (bytes.sum::<usize>() + added_bytes <= MEMORY_BYTES)
            .then_some(())
            .ok_or(ResponseError::GroupMaxSizeReached)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Move {
    Join(Applicant),
    Sync { generation: i32, assignments: Vec<(String, Bytes)> },
    Heartbeat { generation: i32 },
    CheckCommit { generation: i32 },
    Leave,
    Describe,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Moved {
    Done,
    Joined(Generation),
    Assigned(Bytes),
    Described(Description),
    /// With Kafka's code for the cause.
    Refused(i16),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CoordinateKafka {
    pub(crate) caller: Caller,
    pub(crate) group: Label,
    pub(crate) member: String,
    pub(crate) step: Move,
}

impl Ask for CoordinateKafka {
    type Answer = Moved;

    async fn answer(self, node: &Node) -> Result<Moved> {
        let (coordinator, catalog) = (node.coordinator().await?, node.catalog.state());
        let rights = catalog.rights_of(&self.caller)?;
        match self.step {
            Move::Describe => catalog.check_overseer(&self.group, &rights)?,
            _ => catalog.check_tenant(&self.group, &rights)?,
        }
        let key = (catalog.tenant(&self.group, &self.caller.user), self.group);
        let outcome = coordinator
            .leadership
            .unless_ended(coordinator.carry_out(&key, &self.member, self.step))
            .await?;
        Ok(outcome.unwrap_or_else(|refusal| Moved::Refused(refusal.code())))
    }
}

impl Coordinator {
    async fn carry_out(&self, key: &Key, member: &str, step: Move) -> Outcome<Moved> {
        let (groups, now) = (&self.consumers.kafka, Instant::now());
        match step {
            Move::Join(applicant) => {
                let joined = {
                    let mut groups = groups.lock();
                    groups.check_room(applicant.bytes())?;
                    let group = groups.group(key);
                    if group.applicants().filter(|(id, _)| *id != member).count()
                        >= limits::KAFKA_GROUP_MEMBERS
                    {
                        return Err(ResponseError::GroupMaxSizeReached);
                    }
                    group.join(member, applicant, now)?
                };
                self.tick_until(key, joined).await.map(Moved::Joined)
            }
            Move::Sync { generation, assignments } => {
                groups
                    .lock()
                    .check_room(assignments.iter().map(|(_, assignment)| assignment.len()).sum())?;
                let assigned =
                    groups.lock().group(key).sync(member, generation, assignments, now)?;
                self.tick_until(key, assigned).await.map(Moved::Assigned)
            }
            Move::Heartbeat { generation } => {
                groups.lock().group(key).heartbeat(member, generation, now).map(|()| Moved::Done)
            }
            Move::CheckCommit { generation } => {
                groups.lock().group(key).check_commit(member, generation, now).map(|()| Moved::Done)
            }
            Move::Leave => {
                groups.lock().group(key).leave(member, now);
                Ok(Moved::Done)
            }
            Move::Describe => Ok(Moved::Described(
                groups.lock().groups.get(key).unwrap_or(&Group::new(None)).describe(),
            )),
        }
    }

    async fn tick_until<T>(&self, key: &Key, mut answer: Receiver<T>) -> Outcome<T> {
        loop {
            match timeout(TICK, &mut answer).await {
                Ok(answer) => return answer.map_err(|_| ResponseError::RebalanceInProgress),
                Err(_) => self.consumers.kafka.lock().group(key).tick(Instant::now()),
            }
        }
    }
}
