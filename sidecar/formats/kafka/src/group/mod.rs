//! A consumer group's rebalances. Clients assign the partitions, and this only takes them through the turns:
//!
//! ```text
//!    ┌────────────── a member comes, goes or joins again ──────────────┐
//!    ▼                                                                 │
//! Joining ── all have joined ──► Syncing ── the leader assigns ──► Stable
//! ```

mod member;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::channel::oneshot::{self, Receiver};
use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use member::Member;
pub use member::{Applicant, subscribed_topics};
use serde::{Deserialize, Serialize};

/// Lets consumers that start together share one rebalance.
const GATHERING: Duration = Duration::from_millis(300);
/// Clients know a handful, and finding a common one takes the square of their number.
const MOST_PROTOCOLS: usize = 16;

pub type Outcome<T> = Result<T, ResponseError>;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    Joining { earliest_end: Instant, began: Instant },
    Syncing { began: Instant },
    Stable,
}

/// What a member is told once all have joined.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    pub number: i32,
    pub protocol: String,
    pub leader: String,
    /// For the leader only: what each member wants.
    pub members: Vec<(String, Bytes)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Description {
    pub state: String,
    pub protocol_type: String,
    pub protocol: String,
    pub members: Vec<DescribedMember>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DescribedMember {
    pub id: String,
    pub client: String,
    pub host: String,
    pub wants: Bytes,
    pub assignment: Bytes,
}

pub struct Group {
    phase: Phase,
    generation: i32,
    protocol: String,
    /// The first leads.
    members: IndexMap<String, Member>,
    /// Until then, the members that an earlier coordinator had may commit what they have read, and are waited for.
    awaits_until: Option<Instant>,
}

impl Group {
    pub fn new(awaits_until: Option<Instant>) -> Self {
        Self {
            phase: Phase::Stable,
            generation: 0,
            protocol: String::new(),
            members: IndexMap::new(),
            awaits_until,
        }
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    /// What its members have sent and it keeps.
    pub fn bytes(&self) -> usize {
        self.members.values().map(Member::bytes).sum()
    }

    pub fn is_unused(&self) -> bool {
        self.members.is_empty() && self.awaits_until.is_none()
    }

    /// Any id is taken, since it may be from an earlier coordinator.
    pub fn join(
        &mut self,
        id: &str,
        applicant: Applicant,
        now: Instant,
    ) -> Outcome<Receiver<Generation>> {
        let others =
            || self.members.iter().filter(|(other, _)| *other != id).map(|(_, it)| &it.applicant);
        let is_common = |name: &str| others().all(|other| other.wants(name).is_some());
        if applicant.protocols.len() > MOST_PROTOCOLS
            || others().any(|other| other.protocol_type != applicant.protocol_type)
            || !applicant.protocols.iter().any(|(name, _)| is_common(name))
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        self.rebalance(now);
        let (sender, receiver) = oneshot::channel();
        let member = Member {
            applicant,
            heard: now,
            assignment: Bytes::new(),
            joining: Some(sender),
            syncing: None,
        };
        self.members.insert(id.into(), member);
        self.tick(now);
        Ok(receiver)
    }

    /// The receiver is cancelled if another rebalance begins first.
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

    pub fn heartbeat(&mut self, id: &str, generation: i32, now: Instant) -> Outcome<()> {
        self.hear(id, generation, now)?;
        match self.phase {
            Phase::Syncing { .. } | Phase::Stable if self.awaits_until.is_none() => Ok(()),
            _ => Err(ResponseError::RebalanceInProgress),
        }
    }

    /// Members commit while others are joining, before they let their partitions go. One who is no
    /// member gives a negative generation, and may commit only for a group that has none.
    pub fn check_commit(&mut self, id: &str, generation: i32, now: Instant) -> Outcome<()> {
        self.tick(now);
        if generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        self.hear(id, generation, now)?;
        match self.phase {
            Phase::Syncing { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub fn leave(&mut self, id: &str, now: Instant) {
        if self.members.shift_remove(id).is_some() {
            self.rebalance(now);
            self.tick(now);
        }
    }

    /// Does what has fallen due.
    pub fn tick(&mut self, now: Instant) {
        self.awaits_until.take_if(|until| *until <= now);
        let (before, patience) = (
            self.members.len(),
            self.members.values().map(|it| it.applicant.rebalance_timeout).max(),
        );
        let is_overdue = match self.phase {
            Phase::Joining { began, .. } | Phase::Syncing { began } => {
                now >= began + patience.unwrap_or_default()
            }
            Phase::Stable => false,
        };
        self.members
            .retain(|_, member| member.is_waiting() || !is_overdue && !member.is_silent(now));
        if self.members.len() < before {
            self.rebalance(now);
        }
        if let Phase::Joining { earliest_end, .. } = self.phase
            && now >= earliest_end
            && self.awaits_until.is_none()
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
        let describe =
            |(id, Member { applicant, assignment, .. }): (&String, &Member)| DescribedMember {
                id: id.clone(),
                client: applicant.client.clone(),
                host: applicant.host.clone(),
                wants: applicant.wants(&self.protocol).cloned().unwrap_or_default(),
                assignment: assignment.clone(),
            };
        let protocol_type =
            self.members.values().next().map_or("consumer", |it| &it.applicant.protocol_type);
        Description {
            state: state.into(),
            protocol_type: protocol_type.into(),
            protocol: self.protocol.clone(),
            members: self.members.iter().map(describe).collect(),
        }
    }

    pub fn applicants(&self) -> impl Iterator<Item = (&String, &Applicant)> {
        self.members.iter().map(|(id, member)| (id, &member.applicant))
    }

    fn hear(&mut self, id: &str, generation: i32, now: Instant) -> Outcome<()> {
        self.tick(now);
        match self.members.get_mut(id) {
            _ if self.awaits_until.is_some() => Ok(()),
            None => Err(ResponseError::UnknownMemberId),
            Some(_) if generation != self.generation => Err(ResponseError::IllegalGeneration),
            Some(member) => {
                member.heard = now;
                Ok(())
            }
        }
    }

    fn rebalance(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Joining { .. }) {
            let earliest_end = if self.members.is_empty() { now + GATHERING } else { now };
            self.phase = Phase::Joining { earliest_end, began: now };
            self.members.values_mut().for_each(|member| member.end_sync(now));
        }
    }

    fn begin_generation(&mut self, now: Instant) {
        let Some((leader, first)) = self.members.first() else {
            self.phase = Phase::Stable;
            return;
        };
        let wants = |name: &str| -> Option<Vec<_>> {
            self.applicants().map(|(id, it)| Some((id.clone(), it.wants(name)?.clone()))).collect()
        };
        // Joining has made sure that there is one.
        let common = first
            .applicant
            .protocols
            .iter()
            .find_map(|(name, _)| Some((name.clone(), wants(name)?)));
        let ((protocol, mut members), leader) = (common.unwrap_or_default(), leader.clone());
        (self.phase, self.generation, self.protocol) =
            (Phase::Syncing { began: now }, self.generation + 1, protocol);
        for member in self.members.values_mut() {
            let (protocol, members) = (self.protocol.clone(), std::mem::take(&mut members));
            member.answer_join(
                Generation { number: self.generation, protocol, leader: leader.clone(), members },
                now,
            );
        }
    }
}
