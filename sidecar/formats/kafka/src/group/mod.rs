//! The group coordinator's side of Kafka's rebalance protocol, as a state machine. The group's
//! leader, which is a client, assigns the partitions. The coordinator only moves the group through
//! these phases:
//!
//! ```text
//!    ┌────────────── a member comes, goes or joins again ──────────────┐
//!    ▼                                                                 │
//! Joining ── all have joined ──► Syncing ── the leader assigns ──► Stable
//! ```

mod description;
mod member;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use bytes::Bytes;
pub use description::{DescribedMember, Description};
use futures::channel::oneshot::{self, Receiver};
use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use member::Member;
pub use member::{Generation, MemberMetadata, subscribed_topics};

/// How long an empty group waits after its first join, so that consumers that start together share
/// one rebalance. Kafka calls this `group.initial.rebalance.delay.ms`.
const INITIAL_REBALANCE_DELAY: Duration = Duration::from_millis(300);
/// The most protocols that a member may list. Real clients list a few, and finding a common one
/// takes quadratic time.
const MAX_PROTOCOLS: usize = 16;

/// A result whose error is a Kafka error code.
pub type Outcome<T> = Result<T, ResponseError>;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    Joining { earliest_end: Instant, began: Instant },
    Syncing { began: Instant },
    Stable,
}

/// One consumer group. It reads no clock: each call is given the time.
pub struct Group {
    phase: Phase,
    generation: i32,
    protocol: String,
    /// The members by id, in the order in which they joined. The first is the leader.
    members: IndexMap<String, Member>,
    /// The end of the grace period after a change of coordinator. Until then, members that only the
    /// previous coordinator knew may commit what they have read, and no rebalance completes, so
    /// that they have time to rejoin.
    grace_until: Option<Instant>,
}

impl Group {
    /// An empty group. Give `grace_until` if a previous coordinator may have had members in it.
    pub fn new(grace_until: Option<Instant>) -> Self {
        Self {
            phase: Phase::Stable,
            generation: 0,
            protocol: String::new(),
            members: IndexMap::new(),
            grace_until,
        }
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    /// The memory taken by the members' metadata and assignments.
    pub fn bytes(&self) -> usize {
        self.members.values().map(Member::bytes).sum()
    }

    /// Whether the group can be forgotten: it has no members, and is waiting for none.
    pub fn is_unused(&self) -> bool {
        self.members.is_empty() && self.grace_until.is_none()
    }

    /// Handles JoinGroup. The receiver gets its answer when the rebalance completes. An unknown
    /// `id` is accepted, because a previous coordinator may have issued it. It takes the place
    /// of any other member of its instance, so check that with [`Self::check_instance`] unless `id` is new.
    pub fn join(
        &mut self,
        id: &str,
        member_metadata: MemberMetadata,
        now: Instant,
    ) -> Outcome<Receiver<Generation>> {
        let replaced =
            self.member_of(member_metadata.instance.as_deref()).filter(|old| *old != id).cloned();
        let others = || {
            self.members
                .iter()
                .filter(|(other, _)| *other != id && Some(*other) != replaced.as_ref())
                .map(|(_, member)| &member.member_metadata)
        };
        let is_common = |name: &str| others().all(|other| other.protocol_metadata(name).is_some());
        if member_metadata.protocols.len() > MAX_PROTOCOLS
            || others().any(|other| other.protocol_type != member_metadata.protocol_type)
            || !member_metadata.protocols.iter().any(|(name, _)| is_common(name))
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let (sender, receiver) = oneshot::channel();
        let mut member = Member {
            member_metadata,
            last_heartbeat: now,
            assignment: Bytes::new(),
            joining: Some(sender),
            syncing: None,
        };
        let leader = self.members.first().map(|(leader, _)| leader.clone()).unwrap_or_default();
        let place = match replaced.and_then(|old| self.members.shift_remove_full(&old)) {
            Some((place, _, old))
                if self.phase == Phase::Stable && self.wants_the_same(&old, &member) =>
            {
                // If it was the leader, it is told its old id, so that it does not assign the partitions again.
                let generation = Generation {
                    number: self.generation,
                    protocol: self.protocol.clone(),
                    leader,
                    members: Vec::new(),
                };
                member.assignment = old.assignment;
                member.answer_join(generation, now);
                place
            }
            _ => {
                self.rebalance(now);
                self.members.len()
            }
        };
        match self.members.get_mut(id) {
            Some(known) => *known = member,
            None => drop(self.members.shift_insert(place, id.into(), member)),
        }
        self.tick(now);
        Ok(receiver)
    }

    /// Fails if a newer process has joined as the same instance.
    pub fn check_instance(&self, id: &str, instance: Option<&str>) -> Outcome<()> {
        match self.member_of(instance) {
            Some(current) if current != id => Err(ResponseError::FencedInstanceId),
            _ => Ok(()),
        }
    }

    /// The id that a static member has now.
    pub fn member_of(&self, instance: Option<&str>) -> Option<&String> {
        let instance = instance?;
        self.members()
            .find(|(_, joined)| joined.instance.as_deref() == Some(instance))
            .map(|(id, _)| id)
    }

    /// Handles SyncGroup. The receiver gets the member's assignment once the leader has sent it,
    /// and is cancelled if another rebalance begins first.
    pub fn sync(
        &mut self,
        id: &str,
        generation: i32,
        assignments: Vec<(String, Bytes)>,
        now: Instant,
    ) -> Outcome<Receiver<Bytes>> {
        self.heartbeat(id, generation, now)?;
        let (sender, receiver) = oneshot::channel();
        self.members[id].syncing = Some(sender);
        if self.phase != Phase::Stable && self.members.get_index_of(id) == Some(0) {
            self.phase = Phase::Stable;
            for (id, assignment) in assignments {
                self.members.entry(id).and_modify(|member| member.assignment = assignment);
            }
        }
        if self.phase == Phase::Stable {
            self.members.values_mut().for_each(|member| member.answer_sync(now));
        }
        Ok(receiver)
    }

    /// Handles Heartbeat. The error `RebalanceInProgress` tells the member to rejoin.
    pub fn heartbeat(&mut self, id: &str, generation: i32, now: Instant) -> Outcome<()> {
        self.record_heartbeat(id, generation, now)?;
        match self.phase {
            Phase::Syncing { .. } | Phase::Stable if self.grace_until.is_none() => Ok(()),
            _ => Err(ResponseError::RebalanceInProgress),
        }
    }

    /// Checks that the member may commit offsets.
    ///
    /// Commits are allowed in the joining phase, because members commit before they give up their
    /// partitions. A client that is not a member sends a negative generation, and may commit only
    /// while the group is empty.
    pub fn check_commit(&mut self, id: &str, generation: i32, now: Instant) -> Outcome<()> {
        self.tick(now);
        if generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        self.record_heartbeat(id, generation, now)?;
        match self.phase {
            Phase::Syncing { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Handles LeaveGroup.
    pub fn leave(&mut self, id: &str, now: Instant) {
        if self.members.shift_remove(id).is_some() {
            self.rebalance(now);
            self.tick(now);
        }
    }

    /// Applies the timeouts: ends the grace period, removes members that have expired, and
    /// completes the joining phase if every member has joined.
    pub fn tick(&mut self, now: Instant) {
        self.grace_until.take_if(|until| *until <= now);
        let before = self.members.len();
        let rebalance_timeout =
            self.members.values().map(|member| member.member_metadata.rebalance_timeout).max();
        let is_overdue = match self.phase {
            Phase::Joining { began, .. } | Phase::Syncing { began } => {
                now >= began + rebalance_timeout.unwrap_or_default()
            }
            Phase::Stable => false,
        };
        self.members.retain(|_, member| {
            member.is_waiting() || !is_overdue && !member.is_session_expired(now)
        });
        if self.members.len() < before {
            self.rebalance(now);
        }
        if let Phase::Joining { earliest_end, .. } = self.phase
            && now >= earliest_end
            && self.grace_until.is_none()
            && self.members.values().all(|member| member.joining.is_some())
        {
            self.begin_generation(now);
        }
    }

    pub fn describe(&self) -> Description {
        let state = match self.phase {
            _ if self.members.is_empty() => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing { .. } => "CompletingRebalance",
            Phase::Stable => "Stable",
        };
        let describe = |(id, Member { member_metadata, assignment, .. }): (&String, &Member)| {
            DescribedMember {
                id: id.clone(),
                instance: member_metadata.instance.clone(),
                client: member_metadata.client.clone(),
                host: member_metadata.host.clone(),
                protocol_metadata: member_metadata
                    .protocol_metadata(&self.protocol)
                    .cloned()
                    .unwrap_or_default(),
                assignment: assignment.clone(),
            }
        };
        let protocol_type = self
            .members
            .values()
            .next()
            .map_or("consumer", |member| &member.member_metadata.protocol_type);
        Description {
            state: state.into(),
            protocol_type: protocol_type.into(),
            protocol: self.protocol.clone(),
            members: self.members.iter().map(describe).collect(),
        }
    }

    /// Each member's id, with what it sent when it joined.
    pub fn members(&self) -> impl Iterator<Item = (&String, &MemberMetadata)> {
        self.members.iter().map(|(id, member)| (id, &member.member_metadata))
    }

    /// Whether the assignment of a static member still suits the process that replaces it.
    fn wants_the_same(&self, old: &Member, new: &Member) -> bool {
        let topics = |member| subscribed_topics(member).collect::<BTreeSet<_>>();
        new.member_metadata.protocol_metadata(&self.protocol).is_some()
            && topics(&old.member_metadata) == topics(&new.member_metadata)
    }

    fn record_heartbeat(&mut self, id: &str, generation: i32, now: Instant) -> Outcome<()> {
        self.tick(now);
        match self.members.get_mut(id) {
            _ if self.grace_until.is_some() => Ok(()),
            None => Err(ResponseError::UnknownMemberId),
            Some(_) if generation != self.generation => Err(ResponseError::IllegalGeneration),
            Some(member) => {
                member.last_heartbeat = now;
                Ok(())
            }
        }
    }

    fn rebalance(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Joining { .. }) {
            let earliest_end =
                if self.members.is_empty() { now + INITIAL_REBALANCE_DELAY } else { now };
            self.phase = Phase::Joining { earliest_end, began: now };
            self.members.values_mut().for_each(|member| member.end_sync(now));
        }
    }

    fn begin_generation(&mut self, now: Instant) {
        let Some((leader, first)) = self.members.first() else {
            self.phase = Phase::Stable;
            return;
        };
        let protocol_metadata = |name: &str| -> Option<Vec<_>> {
            self.members()
                .map(|(id, joined)| {
                    Some((
                        id.clone(),
                        joined.instance.clone(),
                        joined.protocol_metadata(name)?.clone(),
                    ))
                })
                .collect()
        };
        // `join` admits only members that share a protocol with all the others, so there is one.
        let common = first
            .member_metadata
            .protocols
            .iter()
            .find_map(|(name, _)| Some((name.clone(), protocol_metadata(name)?)));
        let (protocol, mut members) = common.unwrap_or_default();
        let leader = leader.clone();
        self.phase = Phase::Syncing { began: now };
        self.generation += 1;
        self.protocol = protocol;
        for member in self.members.values_mut() {
            let protocol = self.protocol.clone();
            let members = std::mem::take(&mut members);
            member.answer_join(
                Generation { number: self.generation, protocol, leader: leader.clone(), members },
                now,
            );
        }
    }
}
