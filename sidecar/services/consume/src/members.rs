//! The members of each group: their sessions, and which poll of each is the current one.

use std::{collections::BTreeMap, mem, time::Duration};

use runnel_catalog::Registration;
use runnel_env::Instant;
use runnel_error::{Error, Result, error};
use runnel_model::Label;
use runnel_proto::ConnectorReport;
use uuid::Uuid;

use crate::request::{MemberId, Poll, PollCall, truncated_error};

/// How long a new coordinator waits for a member to rejoin, if its session timeout is not shorter.
/// This bounds how long a member that died with the previous coordinator can block its group.
pub(crate) const MAX_REJOIN_WAIT: Duration = Duration::from_secs(10);

struct Member {
    registration: Registration,
    /// Whether the member joined an earlier coordinator, and has not yet told this one what it holds.
    is_awaited: bool,
    last_heartbeat: Instant,
    /// The only call that may acquire rows. An earlier one may still be waiting on a dead connection.
    poll: Option<PollCall>,
    poll_number: u64,
    /// Nobody waits for a poll whose sequence is below this.
    poll_sequence: u64,
    report: Option<ConnectorReport>,
}

impl Member {
    fn new(registration: Registration, now: Instant) -> Self {
        Self {
            registration,
            is_awaited: false,
            last_heartbeat: now,
            poll: None,
            poll_number: 0,
            poll_sequence: 0,
            report: None,
        }
    }

    fn is_live(&self, now: Instant) -> bool {
        let silence = now.duration_since(self.last_heartbeat);
        silence < self.registration.timeout && !(self.is_awaited && silence >= MAX_REJOIN_WAIT)
    }
}

/// The members of all groups, by group and consumer name.
#[derive(Default)]
pub(crate) struct Members {
    groups: BTreeMap<Label, BTreeMap<Label, Member>>,
}

impl Members {
    /// The state of a new coordinator, which waits for the members of these groups to rejoin.
    pub(crate) fn awaiting(
        groups: impl IntoIterator<Item = (Label, BTreeMap<Label, Registration>)>,
        now: Instant,
    ) -> Self {
        let awaited = |(name, registration)| {
            (name, Member { is_awaited: true, ..Member::new(registration, now) })
        };
        let groups = groups
            .into_iter()
            .map(|(group, members)| (group, members.into_iter().map(awaited).collect()));
        Self { groups: groups.collect() }
    }

    /// Adds a member, which replaces a live instance of the same name. With `resume`, the join
    /// fails if another live instance has the name. Otherwise two instances that rejoin by
    /// themselves would keep replacing each other.
    pub(crate) fn join(
        &mut self,
        id: &MemberId,
        registration: Registration,
        resume: bool,
        now: Instant,
    ) -> Result<()> {
        let members = self.groups.entry(id.group.clone()).or_default();
        match members.get_mut(&id.consumer).filter(|member| member.is_live(now)) {
            // A consumer may rejoin twice, once for its heartbeat and once for its poll. The second
            // join must not supersede a poll that has begun in between.
            Some(member) if member.registration == registration => {
                member.is_awaited = false;
                member.last_heartbeat = now;
            }
            Some(member) if resume && member.registration.instance != id.instance => {
                return Err(replaced(id));
            }
            earlier => {
                // A connector that starts over must not vanish from its status meanwhile.
                let report = earlier.and_then(|member| member.report.take());
                members.insert(
                    id.consumer.clone(),
                    Member { report, ..Member::new(registration, now) },
                );
            }
        }
        Ok(())
    }

    pub(crate) fn is_awaited(&self, id: &MemberId, now: Instant) -> bool {
        self.live_members(&id.group, now)
            .any(|(_, member)| member.is_awaited && member.registration.instance == id.instance)
    }

    /// Whether a member of the group that consumes `topic` has yet to rejoin.
    pub(crate) fn is_any_awaited(&self, group: &Label, topic: &Label, now: Instant) -> bool {
        self.live_members(group, now)
            .any(|(_, member)| member.is_awaited && member.registration.topics.contains(topic))
    }

    pub(crate) fn topics_of(&self, id: &MemberId, now: Instant) -> Vec<Label> {
        let member = self.live_members(&id.group, now).find(|(name, _)| **name == id.consumer);
        member.map(|(_, member)| member.registration.topics.clone()).unwrap_or_default()
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = &Label> {
        self.groups.keys()
    }

    /// The live members of a group, as the catalog stores them.
    pub(crate) fn registrations(
        &self,
        group: &Label,
        now: Instant,
    ) -> BTreeMap<Label, Registration> {
        self.live_members(group, now)
            .map(|(name, member)| (name.clone(), member.registration.clone()))
            .collect()
    }

    fn live_members(&self, group: &Label, now: Instant) -> impl Iterator<Item = (&Label, &Member)> {
        self.groups.get(group).into_iter().flatten().filter(move |(_, member)| member.is_live(now))
    }

    /// Renews the member's session.
    pub(crate) fn heartbeat(&mut self, id: &MemberId, now: Instant) -> Result<()> {
        self.joined_member(id, now).map(|member| member.last_heartbeat = now)
    }

    /// Replaces the member's report, and renews its session.
    pub(crate) fn report(
        &mut self,
        id: &MemberId,
        mut report: ConnectorReport,
        now: Instant,
    ) -> Result<()> {
        let ConnectorReport { name, system, subject, revision, last_error, .. } = &mut report;
        for text in [name, system, subject, revision].into_iter().chain(last_error) {
            *text = truncated_error(mem::take(text));
        }
        self.joined_member(id, now)?.report = Some(report);
        self.heartbeat(id, now)
    }

    /// The reports of the group's live members.
    pub(crate) fn reports(&self, group: &Label, now: Instant) -> Vec<ConnectorReport> {
        self.live_members(group, now).filter_map(|(_, member)| member.report.clone()).collect()
    }

    /// Makes this the member's only poll, and returns the member's topics. Fails if a later poll
    /// has begun already.
    pub(crate) fn begin_poll(
        &mut self,
        poll: &Poll,
        is_first: bool,
        now: Instant,
    ) -> Result<Vec<Label>> {
        let member = self.joined_member(&poll.member, now)?;
        // A request can be delayed between nodes and arrive after its successor. Nobody waits for
        // its response any more, so it must not acquire rows.
        let is_latest = match member.poll.filter(|current| current.id == poll.call.id) {
            Some(current) => poll.call.attempt > current.attempt,
            None => is_first && !(1..member.poll_number).contains(&poll.number),
        };
        if !is_latest || (1..member.poll_sequence).contains(&poll.sequence) {
            return Err(superseded());
        }
        member.poll = Some(poll.call);
        member.poll_number = poll.number;
        member.poll_sequence = member.poll_sequence.max(poll.sequence);
        member.last_heartbeat = now;
        Ok(member.registration.topics.clone())
    }

    /// Refuses the polls before `sequence` from now on. They may have been sent to an earlier coordinator.
    pub(crate) fn refuse_polls_before(
        &mut self,
        id: &MemberId,
        sequence: u64,
        now: Instant,
    ) -> Result<()> {
        let member = self.joined_member(id, now)?;
        member.poll_sequence = member.poll_sequence.max(sequence);
        Ok(())
    }

    /// Fails unless `call` is still the member's poll. This does not renew the session, because a
    /// poll goes on waiting after its consumer's machine has died.
    pub(crate) fn check_poll(&mut self, id: &MemberId, call: PollCall, now: Instant) -> Result<()> {
        let member = self.joined_member(id, now)?;
        if member.poll == Some(call) { Ok(()) } else { Err(superseded()) }
    }

    /// Fails with `Stale` if the member was replaced, and with `NotJoined` if it must join again.
    fn joined_member(&mut self, id: &MemberId, now: Instant) -> Result<&mut Member> {
        let member =
            self.groups.get_mut(&id.group).and_then(|members| members.get_mut(&id.consumer));
        match member.filter(|member| member.is_live(now)) {
            Some(member) if member.registration.instance != id.instance => Err(replaced(id)),
            Some(member) if !member.is_awaited => Ok(member),
            _ => {
                Err(error!(NotJoined, "consumer {:?} is not in group {:?}", id.consumer, id.group))
            }
        }
    }

    /// Removes the member, but not another instance that has replaced it.
    pub(crate) fn leave(&mut self, id: &MemberId) {
        if let Some(members) = self.groups.get_mut(&id.group) {
            members.retain(|name, member| {
                (name, member.registration.instance) != (&id.consumer, id.instance)
            });
        }
    }

    /// The names and instances of the group's members that consume `topic`.
    pub(crate) fn consuming(
        &self,
        group: &Label,
        topic: &Label,
        now: Instant,
    ) -> Vec<(Label, Uuid)> {
        let members = self
            .live_members(group, now)
            .filter(|(_, member)| member.registration.topics.contains(topic));
        members.map(|(name, member)| (name.clone(), member.registration.instance)).collect()
    }

    pub(crate) fn remove_timed_out(&mut self, now: Instant) {
        self.groups.retain(|_, members| {
            members.retain(|_, member| member.is_live(now));
            !members.is_empty()
        });
    }
}

fn superseded() -> Error {
    error!(Unavailable, "a later poll or join has replaced this poll")
}

fn replaced(id: &MemberId) -> Error {
    error!(
        Stale,
        "another consumer named {:?} has replaced this one in group {:?}", id.consumer, id.group
    )
}
