//! Who is in each group. This is kept in memory only: consumers join each new coordinator.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use runnel_model::Label;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Call, Poll};
use crate::error::{Result, error};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct MemberId {
    pub(crate) group: Label,
    pub(crate) consumer: Label,
    pub(crate) instance: Uuid,
}

struct Member {
    instance: Uuid,
    topics: Vec<Label>,
    timeout: Duration,
    last_heard: Instant,
    /// The one call that may take messages. An earlier one may still be waiting on a dead connection.
    poll: Option<Call>,
    poll_number: u64,
}

impl Member {
    fn is_present(&self, now: Instant) -> bool {
        now.duration_since(self.last_heard) < self.timeout
    }
}

#[derive(Default)]
pub(super) struct Members {
    groups: HashMap<Label, BTreeMap<Label, Member>>,
}

impl Members {
    /// Replaces another instance of the same name, unless this one only means to `resume`.
    pub(super) fn join(
        &mut self,
        id: &MemberId,
        topics: Vec<Label>,
        timeout: Duration,
        resume: bool,
        now: Instant,
    ) -> Result<()> {
        let members = self.groups.entry(id.group.clone()).or_default();
        if resume
            && members
                .get(&id.consumer)
                .is_some_and(|it| it.instance != id.instance && it.is_present(now))
        {
            return Err(replaced(id));
        }
        members.insert(
            id.consumer.clone(),
            Member {
                instance: id.instance,
                topics,
                timeout,
                last_heard: now,
                poll: None,
                poll_number: 0,
            },
        );
        Ok(())
    }

    /// Notes a sign of life.
    pub(super) fn hear(&mut self, id: &MemberId, now: Instant) -> Result<()> {
        self.present(id, now).map(|member| member.last_heard = now)
    }

    /// Makes this the member's only poll, and returns the member's topics.
    pub(super) fn begin_poll(
        &mut self,
        poll: &Poll,
        is_first: bool,
        now: Instant,
    ) -> Result<Vec<Label>> {
        let member = self.present(&poll.member, now)?;
        // An ask that was held up between nodes has nobody waiting for its answer any more.
        let is_latest = match member.poll.filter(|current| current.id == poll.call.id) {
            Some(current) => poll.call.attempt > current.attempt,
            None => is_first && !(1..member.poll_number).contains(&poll.number),
        };
        if !is_latest {
            return Err(overtaken());
        }
        (member.poll, member.poll_number, member.last_heard) = (Some(poll.call), poll.number, now);
        Ok(member.topics.clone())
    }

    /// This is no sign of life: a poll waits on after its consumer's machine has died.
    pub(super) fn check_poll(&mut self, id: &MemberId, call: Call, now: Instant) -> Result<()> {
        let member = self.present(id, now)?;
        if member.poll == Some(call) { Ok(()) } else { Err(overtaken()) }
    }

    fn present(&mut self, id: &MemberId, now: Instant) -> Result<&mut Member> {
        let member =
            self.groups.get_mut(&id.group).and_then(|members| members.get_mut(&id.consumer));
        match member.filter(|member| member.is_present(now)) {
            None => {
                Err(error!(NotJoined, "consumer {:?} is not in group {:?}", id.consumer, id.group))
            }
            Some(member) if member.instance != id.instance => Err(replaced(id)),
            Some(member) => Ok(member),
        }
    }

    pub(super) fn leave(&mut self, id: &MemberId) {
        if let Some(members) = self.groups.get_mut(&id.group) {
            members.retain(|name, member| (name, member.instance) != (&id.consumer, id.instance));
        }
    }

    /// The names and instances of the group's members that consume `topic`.
    pub(super) fn consuming(
        &self,
        group: &Label,
        topic: &Label,
        now: Instant,
    ) -> Vec<(Label, Uuid)> {
        let members = self.groups.get(group).into_iter().flatten();
        members
            .filter(|(_, member)| member.is_present(now) && member.topics.contains(topic))
            .map(|(name, member)| (name.clone(), member.instance))
            .collect()
    }

    pub(super) fn forget_silent(&mut self, now: Instant) {
        self.groups.retain(|_, members| {
            members.retain(|_, member| member.is_present(now));
            !members.is_empty()
        });
    }
}

fn overtaken() -> crate::Error {
    error!(Unavailable, "a later poll or join has replaced this poll")
}

fn replaced(id: &MemberId) -> crate::Error {
    error!(
        Stale,
        "another consumer named {:?} has replaced this one in group {:?}", id.consumer, id.group
    )
}
