//! What a consumer asks of the coordinator, polls apart.

use std::{
    slice,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::future::try_join_all;
use itertools::Itertools;
use runnel_model::{Format, time};
use runnel_proto::Reason;
use serde::{Deserialize, Serialize};

use super::{
    MemberId,
    coordinator::Coordinator,
    leases::{Hold, Lease},
    receipt,
};
use crate::{
    Node,
    catalog::{Enrolment, GroupId},
    cluster::Ask,
    error::{Result, error},
    region::{Command, Commit},
};

/// The least that a message waits after a nack, so that a consumer does not spin on it.
const REST_AFTER_NACK: Duration = Duration::from_millis(100);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Coordinate {
    member: MemberId,
    change: Change,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Change {
    Join(Joining),
    Heartbeat,
    /// Each receipt's message, or so many of its first rows.
    Commit(Vec<(Bytes, Option<u32>)>),
    /// Rows that a poll claimed and did not send, as in [`super::message::Packed`].
    Unsent {
        passed: Vec<Commit>,
        unused: Vec<Commit>,
    },
    Nack(Vec<Bytes>),
    Leave,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Joining {
    pub(crate) enrolment: Enrolment,
    pub(crate) resume: bool,
    /// Receipts, each with the time for which it has been held.
    pub(crate) held: Vec<(Bytes, Duration)>,
}

impl Node {
    pub(crate) async fn coordinate(&self, member: &MemberId, change: Change) -> Result<()> {
        self.ask_leader(GroupId::Catalog, Coordinate { member: member.clone(), change }).await
    }
}

impl Ask for Coordinate {
    type Answer = ();

    async fn answer(self, node: &Node) -> Result<()> {
        let (coordinator, member) = (node.coordinator().await?, &self.member);
        member.rights(&node.catalog.state())?;
        let outcome = match self.change {
            Change::Heartbeat => return coordinator.hear(member),
            Change::Join(joining) => coordinator.join(member, joining).await,
            Change::Commit(receipts) => coordinator.commit(member, receipts).await,
            Change::Unsent { passed, unused } => {
                for rows in unused.iter().rev() {
                    coordinator
                        .consumers
                        .subscription(rows.reader)
                        .leases
                        .lock()
                        .put_back(rows, member.instance);
                }
                coordinator.commit_in_regions(passed).await
            }
            Change::Nack(receipts) => coordinator.nack(member, &receipts),
            Change::Leave => {
                coordinator.consumers.members.lock().leave(member);
                coordinator.record_members(slice::from_ref(&member.group)).await
            }
        };
        coordinator.consumers.freed.notify_waiters();
        outcome
    }
}

impl Coordinator {
    fn hear(&self, member: &MemberId) -> Result<()> {
        self.consumers.members.lock().hear(member, Instant::now())
    }

    async fn join(
        &self,
        member: &MemberId,
        Joining { enrolment, resume, held }: Joining,
    ) -> Result<()> {
        let now = Instant::now();
        // Once it is no longer awaited, others may have been given what it held.
        if self.consumers.members.lock().is_awaited(member, now) {
            let redeliver_after =
                self.node.catalog.state().delivery_for(&member.group).redeliver_after;
            for (receipt, age) in held {
                if let (Ok(commit), Some(left)) =
                    (self.redeem(member, &receipt), redeliver_after.checked_sub(age))
                {
                    let hold = Hold::Member {
                        instance: member.instance,
                        poll: 0,
                        is_gap: !commit.lost.is_empty(),
                    };
                    self.consumers
                        .subscription(commit.reader)
                        .leases
                        .lock()
                        .grant(&commit, Lease { hold, until: now + left });
                }
            }
        }
        let earlier = self.consumers.members.lock().topics_of(member, now);
        self.consumers.members.lock().join(member, enrolment, resume, now)?;
        // At once, or a member that subscribed again would still seem to hold what it gave up.
        let catalog = self.node.catalog.state();
        for (topic, subscription) in
            earlier.iter().flat_map(|topic| catalog.subscription(&member.group, topic))
        {
            self.consumers.with_live_leases(subscription, &topic.name, |_, _| ());
        }
        self.record_members(slice::from_ref(&member.group)).await
    }

    async fn commit(&self, member: &MemberId, receipts: Vec<(Bytes, Option<u32>)>) -> Result<()> {
        self.hear(member)?;
        let (mut commits, mut remainders, mut outcome) = (Vec::new(), Vec::new(), Ok(()));
        for (receipt, first_rows) in receipts {
            match (self.redeem(member, &receipt), first_rows) {
                (Err(stale), _) if stale.reason == Reason::Stale => outcome = Err(stale),
                (whole, None) => commits.push(whole?),
                (whole, Some(rows)) => {
                    let whole = whole?;
                    self.check_divisible(&whole)?;
                    commits.push(receipt::first_rows(&whole, rows.into()));
                    remainders.push(whole);
                }
            }
        }
        self.commit_in_regions(commits).await?;
        remainders.iter().for_each(|rest| self.hand_back(member, rest, None));
        outcome
    }

    /// A stale message is back with the group already.
    fn nack(&self, member: &MemberId, receipts: &[Bytes]) -> Result<()> {
        self.hear(member)?;
        for receipt in receipts {
            match self.redeem(member, receipt) {
                Err(stale) if stale.reason == Reason::Stale => {}
                message => {
                    self.hand_back(member, &message?, Some(Instant::now() + REST_AFTER_NACK))
                }
            }
        }
        Ok(())
    }

    /// Leaves out those whose stream has been deleted.
    pub(super) async fn commit_in_regions(&self, commits: Vec<Commit>) -> Result<()> {
        let catalog = self.node.catalog.state();
        let placed = commits.into_iter().filter_map(|commit| {
            let (stream, index) =
                (catalog.streams.get(commit.partition.stream)?, commit.partition.index);
            (index < stream.layout.partitioning.count)
                .then(|| (catalog.region_of(stream, index), commit))
        });
        let by_region = placed.into_group_map().into_iter().map(async |(region, commits)| {
            let command = Command::Commit { now_nanos: time::now(), commits: commits.clone() };
            let _ = self.node.submit(region, command)?.await?;
            commits
                .iter()
                .for_each(|it| self.consumers.subscription(it.reader).leases.lock().settle(it));
            Ok(())
        });
        try_join_all(by_region).await.map(drop)
    }

    fn hand_back(&self, member: &MemberId, message: &Commit, rest: Option<Instant>) {
        self.consumers.subscription(message.reader).leases.lock().hand_back(
            message,
            member.instance,
            rest,
        );
    }

    fn check_divisible(&self, message: &Commit) -> Result<()> {
        match self
            .node
            .catalog
            .state()
            .topic_of(message.reader)
            .map(|topic| topic.settings.format())
        {
            Some(Format::TsFile) => Err(error!(Invalid, "a TsFile can only be committed whole")),
            _ => Ok(()),
        }
    }

    fn redeem(&self, member: &MemberId, receipt: &[u8]) -> Result<Commit> {
        let (commit, catalog, group) =
            (receipt::read(receipt)?, self.node.catalog.state(), &member.group);
        match catalog.subscriptions.get(commit.reader).filter(|it| it.group == *group) {
            None => Err(error!(
                Stale,
                "the message is not from a subscription that group {group:?} has"
            )),
            Some(subscription) if subscription.epoch() != commit.epoch => {
                Err(error!(Stale, "the message is from before a seek or reset of group {group:?}"))
            }
            Some(subscription) => match commit.partition.copy_for {
                Some(id) if !subscription.own_ids().contains(&id) => Err(receipt::unreadable()),
                _ => Ok(commit),
            },
        }
    }
}
