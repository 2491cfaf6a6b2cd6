//! A member's requests to the coordinator, other than polls: join, heartbeat, commit, nack,
//! reject and leave.

use std::{slice, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use itertools::Itertools;
use runnel_catalog::{GroupId, Registration};
use runnel_cluster::{Handler, Rpc};
use runnel_env::Instant;
use runnel_error::{Result, error, spawned};
use runnel_leases::{Lease, UNNUMBERED_POLL};
use runnel_model::{Format, Id};
use runnel_proto::{ConnectorReport, Reason};
use runnel_region::{Command, Commit};
use serde::{Deserialize, Serialize};

use crate::{
    coordinator::Coordinator,
    receipt,
    request::{MemberId, Rejection},
    service::ConsumerGroups,
    set_aside::{Cause, is_overtaken},
};

/// Carries a [`MemberRequest`] to the coordinator.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CoordinateMember {
    member: MemberId,
    request: MemberRequest,
}

/// What a member can ask of the coordinator, apart from a poll.
#[derive(Clone, Serialize, Deserialize)]
pub enum MemberRequest {
    /// Sent by [`ConsumerGroups::join`], once the subscriptions exist.
    Join(JoinGroup),
    Heartbeat,
    /// A heartbeat with what a connector says of itself.
    Report(Box<ConnectorReport>),
    /// Commits the message of each receipt or, if a count is given, only that many of its first
    /// rows.
    Commit(Vec<(Bytes, Option<u32>)>),
    /// Reports the rows that a poll acquired and did not send.
    Unsent {
        /// Rows that the topic filters out. They are committed.
        passed: Vec<Commit>,
        /// Rows that are left for another poll. They are released.
        unused: Vec<Commit>,
        /// Rows on which the topic's filter failed. They are set aside.
        #[serde(default)]
        failed: Vec<Commit>,
    },
    /// Returns the messages of these receipts to the group, to be delivered again.
    Nack(Vec<Bytes>),
    /// Like a nack, for messages that the member has not tried to process. No failure is counted.
    Release(Vec<Bytes>),
    /// Commits rows by moving them to `_rejected`.
    Reject(Vec<Rejection>),
    Leave,
}

/// A consumer's request to join its group, or to change its topics.
#[derive(Clone, Serialize, Deserialize)]
pub struct JoinGroup {
    pub registration: Registration,
    /// Whether this instance has joined before. If so, it does not replace another of the same name.
    pub resume: bool,
    /// The receipts of the messages that it holds, each with how long it has held the message.
    pub held: Vec<(Bytes, Duration)>,
    /// It no longer waits for a poll with a lower sequence.
    pub poll_sequence: u64,
}

impl ConsumerGroups {
    /// Sends a member's request to the coordinator, and waits until it has been carried out.
    pub async fn coordinate(&self, member: &MemberId, request: MemberRequest) -> Result<()> {
        let request = CoordinateMember { member: member.clone(), request };
        self.router.call_leader(GroupId::Catalog, request).await
    }
}

impl Rpc for CoordinateMember {
    const NAME: &str = "CoordinateMember";
    type Response = ();
}

impl Handler<CoordinateMember> for ConsumerGroups {
    #[tracing::instrument(level = "debug", skip_all, fields(group = %member.group))]
    async fn handle(&self, CoordinateMember { member, request }: CoordinateMember) -> Result<()> {
        let coordinator = self.coordinator().await?;
        member.rights(&self.catalog.local())?;
        let outcome = match request {
            MemberRequest::Heartbeat => return coordinator.heartbeat(&member),
            MemberRequest::Report(report) => {
                return coordinator.state.members.lock().report(
                    &member,
                    *report,
                    coordinator.now(),
                );
            }
            MemberRequest::Join(join) => coordinator.join(&member, join).await,
            MemberRequest::Commit(receipts) => coordinator.commit(&member, receipts).await,
            MemberRequest::Unsent { passed, unused, failed } => {
                coordinator.release_unsent(&member, &unused);
                let committed = coordinator.commit_in_regions(passed).await;
                committed.and(coordinator.set_aside_failed(&member, failed).await)
            }
            MemberRequest::Nack(receipts) => coordinator.nack(&member, &receipts).await,
            MemberRequest::Release(receipts) => {
                coordinator.current_messages(&member, &receipts).map(|messages| {
                    messages.iter().for_each(|rows| coordinator.release(&member, rows))
                })
            }
            MemberRequest::Reject(rejections) => coordinator.reject(&member, rejections).await,
            MemberRequest::Leave => coordinator.leave(&member).await,
        };
        coordinator.state.wake_polls_of(&member.group);
        outcome
    }
}

impl Coordinator {
    fn heartbeat(&self, member: &MemberId) -> Result<()> {
        self.state.members.lock().heartbeat(member, self.now())
    }

    async fn join(&self, member: &MemberId, join: JoinGroup) -> Result<()> {
        let JoinGroup { registration, resume, held, poll_sequence } = join;
        let now = self.now();
        // Once a member is no longer awaited, others may have been given the rows that it held.
        if self.state.members.lock().is_awaited(member, now) {
            self.restore_leases(member, &held, now);
        }
        let earlier_topics = self.state.members.lock().topics_of(member, now);
        {
            let mut members = self.state.members.lock();
            members.join(member, registration, resume, now)?;
            members.refuse_polls_before(member, poll_sequence, now)?;
        }

        // The leases on topics that the member has given up must end now. If it subscribed again
        // before they were next checked, it would still seem to hold those rows.
        let catalog = self.service.catalog.local();
        for name in &earlier_topics {
            if let Ok((topic, subscription)) = catalog.subscription(&member.group, name) {
                self.state.with_live_leases(subscription, &topic.name, self.now(), |_, _| ());
            }
        }
        self.record_members(slice::from_ref(&member.group)).await
    }

    /// Renews the leases that the previous coordinator gave, for the time that they have left.
    fn restore_leases(&self, member: &MemberId, held: &[(Bytes, Duration)], now: Instant) {
        let delivery = self.service.catalog.local().delivery_for(&member.group);
        for (receipt, age) in held {
            if let Ok(rows) = self.validate_receipt(member, receipt)
                && let Some(time_left) = delivery.redeliver_after.checked_sub(*age)
            {
                let is_gap = !rows.lost.is_empty();
                let lease = Lease::held(member.instance, UNNUMBERED_POLL, is_gap, now + time_left);
                self.state.subscription(rows.reader).leases.lock().grant(&rows, lease);
            }
        }
    }

    async fn leave(&self, member: &MemberId) -> Result<()> {
        let catalog = self.service.catalog.local();
        let topics = self.state.members.lock().topics_of(member, self.now());
        let subscriptions: Vec<Id> = topics
            .iter()
            .filter_map(|topic| Some(catalog.subscription(&member.group, topic).ok()?.1.id))
            .collect();
        self.state.members.lock().leave(member);
        self.save_failures(subscriptions).await;
        self.record_members(slice::from_ref(&member.group)).await
    }

    /// A stale receipt fails the request, but only after the other receipts have been committed.
    async fn commit(&self, member: &MemberId, receipts: Vec<(Bytes, Option<u32>)>) -> Result<()> {
        self.heartbeat(member)?;
        let mut commits = Vec::new();
        let mut partly_committed = Vec::new();
        let mut untouched = Vec::new();
        let mut outcome = Ok(());
        for (receipt, first_rows) in receipts {
            match (self.validate_receipt(member, &receipt), first_rows) {
                (Err(stale), _) if stale.reason == Reason::Stale => outcome = Err(stale),
                (Err(error), _) => return Err(error),
                (Ok(whole), None) => commits.push(whole),
                (Ok(whole), Some(rows)) => {
                    self.check_divisible(&whole, "committed")?;
                    commits.push(receipt::first_rows(&whole, rows.into()));
                    // A consumer that gets no further in a message must not spin on it.
                    if rows == 0 { &mut untouched } else { &mut partly_committed }.push(whole);
                }
            }
        }
        self.commit_in_regions(commits).await?;
        partly_committed.iter().for_each(|message| self.release(member, message));
        self.back_off(member, &untouched).await;
        outcome
    }

    async fn nack(&self, member: &MemberId, receipts: &[Bytes]) -> Result<()> {
        self.back_off(member, &self.current_messages(member, receipts)?).await;
        Ok(())
    }

    /// Decodes receipts, and leaves out the stale ones, whose leases have ended already.
    fn current_messages(&self, member: &MemberId, receipts: &[Bytes]) -> Result<Vec<Commit>> {
        self.heartbeat(member)?;
        let messages = receipts.iter().map(|receipt| self.validate_receipt(member, receipt));
        messages
            .filter(|message| !matches!(message, Err(stale) if stale.reason == Reason::Stale))
            .collect()
    }

    async fn back_off(&self, member: &MemberId, messages: &[Commit]) {
        for message in messages {
            let subscription = self.state.subscription(message.reader);
            subscription.leases.lock().nack(message, member.instance, self.now());
        }
        let subscriptions = messages.iter().map(|message| message.reader).unique().collect_vec();
        self.save_failures(subscriptions).await;
    }

    async fn reject(&self, member: &MemberId, rejections: Vec<Rejection>) -> Result<()> {
        self.heartbeat(member)?;
        for Rejection { receipt, rows, error } in rejections {
            let message = self.validate_receipt(member, &receipt)?;
            if message.delivered.is_empty() {
                return Err(error!(Invalid, "a gap has no rows to reject; commit it"));
            }
            let nothing = Commit::empty(message.reader, message.partition, message.epoch);
            let (delivered, passed) = if rows.is_empty() {
                (message.delivered, message.passed)
            } else {
                self.check_divisible(&message, "rejected")?;
                (receipt::rows_at(&message, &rows)?, Vec::new())
            };
            self.reject_rows(member, Commit { delivered, ..nothing.clone() }, error).await?;
            if !passed.is_empty() {
                self.commit_in_regions(vec![Commit { passed, ..nothing }]).await?;
            }
        }
        Ok(())
    }

    /// Any of the rows that are not set aside after all are released, for another poll to read.
    async fn set_aside_failed(&self, member: &MemberId, failed: Vec<Commit>) -> Result<()> {
        let calls = failed.iter().map(|rows| self.set_aside(rows.clone(), Cause::FilterFailed));
        let outcome: Result<Vec<_>> = join_all(calls).await.into_iter().collect();
        self.release_unsent(member, &failed);
        match outcome {
            // A seek or an edit came between, and the next round follows it.
            Err(error) if is_overtaken(&error) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Makes the commits durable, and then ends their leases. Ignores those of deleted streams.
    pub(crate) async fn commit_in_regions(&self, commits: Vec<Commit>) -> Result<()> {
        let catalog = self.service.catalog.local();
        let placed = commits.into_iter().filter_map(|commit| {
            let stream = catalog.streams.get(commit.partition.stream)?;
            let index = commit.partition.index;
            (index < stream.layout.partitioning.count)
                .then(|| (catalog.region_of(stream, index), commit))
        });
        let by_region = placed.into_group_map().into_iter().sorted_by_key(|(region, _)| *region);
        let submitted = by_region.map(|(region, commits)| {
            let now_nanos = self.service.env.unix_nanos();
            let outcome = self
                .service
                .regions
                .submit(region, Command::Commit { now_nanos, commits: commits.clone() });
            let state = self.state.clone();
            // A command that is submitted takes effect, so its leases must end even if a sibling
            // fails or the caller has gone.
            spawned(async move {
                let _ = outcome?.await?;
                for commit in &commits {
                    state.subscription(commit.reader).leases.lock().release_committed(commit);
                }
                Ok(())
            })
        });
        join_all(submitted).await.into_iter().collect()
    }

    fn release(&self, member: &MemberId, message: &Commit) {
        let subscription = self.state.subscription(message.reader);
        subscription.leases.lock().release(message, member.instance);
    }

    fn release_unsent(&self, member: &MemberId, unsent: &[Commit]) {
        // Last first, since only the latest delivery in a partition can be undone.
        for rows in unsent.iter().rev() {
            let subscription = self.state.subscription(rows.reader);
            subscription.leases.lock().release_unsent(rows, member.instance);
        }
    }

    fn check_divisible(&self, message: &Commit, done: &str) -> Result<()> {
        let catalog = self.service.catalog.local();
        match catalog.topic_of(message.reader).map(|topic| topic.settings.format()) {
            Some(Format::TsFile) => Err(error!(Invalid, "a TsFile can only be {done} whole")),
            _ => Ok(()),
        }
    }

    /// Decodes a receipt, and checks that it is from the current epoch of one of the group's
    /// subscriptions. Receipts come from clients, so they may name anything.
    fn validate_receipt(&self, member: &MemberId, receipt: &[u8]) -> Result<Commit> {
        let commit = receipt::decode(receipt)?;
        let catalog = self.service.catalog.local();
        let group = &member.group;
        let subscription = catalog.subscriptions.get(commit.reader);
        match subscription.filter(|subscription| subscription.group == *group) {
            None => Err(error!(
                Stale,
                "the message is not from a subscription that group {group:?} has"
            )),
            Some(subscription) if subscription.epoch() != commit.epoch => {
                Err(error!(Stale, "the message is from before a seek or reset of group {group:?}"))
            }
            Some(subscription) => match commit.partition.copy_for {
                Some(id) if !subscription.copy_ids().contains(&id) => Err(receipt::invalid()),
                _ => Ok(commit),
            },
        }
    }
}
