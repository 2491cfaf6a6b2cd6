//! Who is in each group, and when each was last heard from.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use runnel_model::Label;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Call, Poll};
use crate::{
    access::{Caller, Rights},
    catalog::{Catalog, Enrolment},
    error::{Result, error},
};

/// The most that a member which has died with its coordinator can hold up its group.
const LONGEST_AWAITED: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct MemberId {
    pub(crate) group: Label,
    pub(crate) consumer: Label,
    pub(crate) instance: Uuid,
    pub(crate) caller: Caller,
}

impl MemberId {
    /// Fails unless the group is the caller's, or nobody's.
    pub(super) fn rights(&self, catalog: &Catalog) -> Result<Rights> {
        let rights = catalog.rights_of(&self.caller)?;
        catalog.check_tenant(&self.group, &rights).map(|()| rights)
    }
}

struct Member {
    enrolment: Enrolment,
    /// It joined an earlier coordinator, and has not yet told this one what it holds.
    is_awaited: bool,
    last_heard: Instant,
    /// The one call that may take messages. An earlier one may still be waiting on a dead connection.
    poll: Option<Call>,
    poll_number: u64,
}

impl Member {
    fn new(enrolment: Enrolment, now: Instant) -> Self {
        Self { enrolment, is_awaited: false, last_heard: now, poll: None, poll_number: 0 }
    }

    fn is_present(&self, now: Instant) -> bool {
        let silence = now.duration_since(self.last_heard);
        silence < self.enrolment.timeout && !(self.is_awaited && silence >= LONGEST_AWAITED)
    }
}

#[derive(Default)]
pub(super) struct Members {
    groups: HashMap<Label, BTreeMap<Label, Member>>,
}

impl Members {
    /// Those that the last coordinator had.
    pub(super) fn awaited(catalog: &Catalog, now: Instant) -> Self {
        let groups = catalog.rosters.iter().map(|roster| {
            let consumers = roster.consumers.clone().into_iter();
            let members = consumers
                .map(|(name, it)| (name, Member { is_awaited: true, ..Member::new(it, now) }));
            (roster.group.clone(), members.collect())
        });
        Self { groups: groups.collect() }
    }

    /// Replaces another instance of the same name, unless this one only means to `resume`.
    pub(super) fn join(
        &mut self,
        id: &MemberId,
        enrolment: Enrolment,
        resume: bool,
        now: Instant,
    ) -> Result<()> {
        let members = self.groups.entry(id.group.clone()).or_default();
        match members.get_mut(&id.consumer).filter(|it| it.is_present(now)) {
            // Its heartbeat and its poll may both have been told to join.
            Some(member) if member.enrolment == enrolment => {
                (member.is_awaited, member.last_heard) = (false, now)
            }
            Some(member) if resume && member.enrolment.instance != id.instance => {
                return Err(replaced(id));
            }
            _ => drop(members.insert(id.consumer.clone(), Member::new(enrolment, now))),
        }
        Ok(())
    }

    pub(super) fn is_awaited(&self, id: &MemberId, now: Instant) -> bool {
        self.of(&id.group, now).any(|(_, it)| it.is_awaited && it.enrolment.instance == id.instance)
    }

    pub(super) fn is_any_awaited(&self, group: &Label, topic: &Label, now: Instant) -> bool {
        self.of(group, now).any(|(_, it)| it.is_awaited && it.enrolment.topics.contains(topic))
    }

    pub(super) fn topics_of(&self, id: &MemberId, now: Instant) -> Vec<Label> {
        let member = self.of(&id.group, now).find(|(name, _)| **name == id.consumer);
        member.map(|(_, member)| member.enrolment.topics.clone()).unwrap_or_default()
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &Label> {
        self.groups.keys()
    }

    pub(super) fn roster(&self, group: &Label, now: Instant) -> BTreeMap<Label, Enrolment> {
        self.of(group, now).map(|(name, member)| (name.clone(), member.enrolment.clone())).collect()
    }

    fn of(&self, group: &Label, now: Instant) -> impl Iterator<Item = (&Label, &Member)> {
        self.groups
            .get(group)
            .into_iter()
            .flatten()
            .filter(move |(_, member)| member.is_present(now))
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
        Ok(member.enrolment.topics.clone())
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
            Some(member) if member.enrolment.instance != id.instance => Err(replaced(id)),
            Some(member) if !member.is_awaited => Ok(member),
            _ => {
                Err(error!(NotJoined, "consumer {:?} is not in group {:?}", id.consumer, id.group))
            }
        }
    }

    pub(super) fn leave(&mut self, id: &MemberId) {
        if let Some(members) = self.groups.get_mut(&id.group) {
            members.retain(|name, member| {
                (name, member.enrolment.instance) != (&id.consumer, id.instance)
            });
        }
    }

    /// The names and instances of the group's members that consume `topic`.
    pub(super) fn consuming(
        &self,
        group: &Label,
        topic: &Label,
        now: Instant,
    ) -> Vec<(Label, Uuid)> {
        let members =
            self.of(group, now).filter(|(_, member)| member.enrolment.topics.contains(topic));
        members.map(|(name, member)| (name.clone(), member.enrolment.instance)).collect()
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
