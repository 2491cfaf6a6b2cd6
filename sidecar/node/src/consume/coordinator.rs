//! The catalog's leader keeps track of consumers, and takes their commits to the regions.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::future::try_join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use runnel_consensus::Leadership;
use runnel_model::{Id, Label, time};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::{MemberId, leases::Leases, members::Members, message};
use crate::{
    Node,
    catalog::GroupId,
    cluster::Ask,
    error::{Result, error},
    region::{Command, Commit},
};

/// How long a message that was handed back waits, so that it cannot starve those behind it.
const REST_AFTER_NACK: Duration = Duration::from_millis(100);

/// The consumers of this node's latest term as coordinator. An earlier term's are out of date.
#[derive(Default)]
pub(crate) struct Coordination(Mutex<(u64, Arc<Consumers>)>);

#[derive(Default)]
pub(super) struct Consumers {
    pub(super) members: Mutex<Members>,
    subscriptions: Mutex<HashMap<Id, Arc<Shared>>>,
    /// Wakes the polls that wait for what another consumer held.
    pub(super) freed: Notify,
}

/// What the consumers of one subscription share.
#[derive(Default)]
pub(super) struct Shared {
    /// Held while a poll asks the regions, so that no two polls are offered the same rows.
    pub(super) claiming: tokio::sync::Mutex<()>,
    pub(super) leases: Mutex<Leases>,
}

impl Consumers {
    pub(super) fn subscription(&self, id: Id) -> Arc<Shared> {
        self.subscriptions.lock().entry(id).or_default().clone()
    }

    /// Frees what has run out or is held by members that have gone, and names those that remain.
    pub(super) fn expire(&self, leases: &mut Leases, group: &Label, topic: &Label) -> Vec<Label> {
        let now = Instant::now();
        let (names, instances): (_, Vec<_>) =
            self.members.lock().consuming(group, topic, now).into_iter().unzip();
        leases.expire(&instances, now);
        names
    }
}

pub(super) struct Coordinator {
    pub(super) node: Node,
    pub(super) leadership: Leadership,
    pub(super) consumers: Arc<Consumers>,
}

impl Node {
    pub(super) async fn coordinator(&self) -> Result<Coordinator> {
        self.coordinator_in(self.confirmed_leadership(GroupId::Catalog).await?)
    }

    pub(super) fn coordinator_in(&self, leadership: Leadership) -> Result<Coordinator> {
        let mut latest = self.coordination.0.lock();
        leadership.check()?;
        if latest.0 != leadership.term() {
            *latest = (leadership.term(), Arc::default());
        }
        Ok(Coordinator { node: self.clone(), leadership, consumers: latest.1.clone() })
    }

    /// Drops silent members, and the leases of subscriptions that have been dropped.
    pub(crate) fn forget_consumers(&self) {
        let consumers = self.coordination.0.lock().1.clone();
        consumers.members.lock().forget_silent(Instant::now());
        // Read under the lock, the catalog has every subscription that has leases and still exists.
        let mut subscriptions = consumers.subscriptions.lock();
        let catalog = self.catalog.state();
        subscriptions.retain(|id, _| catalog.subscriptions.get(*id).is_some());
    }

    pub(crate) async fn coordinate(&self, member: &MemberId, change: Change) -> Result<()> {
        self.ask_leader(GroupId::Catalog, Coordinate { member: member.clone(), change }).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Coordinate {
    member: MemberId,
    change: Change,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Change {
    Join {
        topics: Vec<Label>,
        timeout: Duration,
        resume: bool,
    },
    Heartbeat,
    /// Each receipt's message, or so many of its first rows.
    Commit(Vec<(Bytes, Option<u32>)>),
    /// By region: rows that the topic does not show.
    PassOver(Vec<(usize, Commit)>),
    Nack(Vec<Bytes>),
    Leave,
}

impl Ask for Coordinate {
    type Answer = ();

    async fn answer(self, node: &Node) -> Result<()> {
        let (coordinator, member) = (node.coordinator().await?, &self.member);
        let members = &coordinator.consumers.members;
        match self.change {
            Change::Heartbeat => return members.lock().hear(member, Instant::now()),
            Change::Join { topics, timeout, resume } => {
                members.lock().join(member, topics, timeout, resume, Instant::now())?
            }
            Change::Commit(receipts) => coordinator.commit(member, receipts).await?,
            Change::PassOver(commits) => coordinator.commit_in_regions(commits).await?,
            Change::Nack(receipts) => coordinator.nack(member, &receipts)?,
            Change::Leave => members.lock().leave(member),
        }
        coordinator.consumers.freed.notify_waiters();
        Ok(())
    }
}

impl Coordinator {
    async fn commit(&self, member: &MemberId, receipts: Vec<(Bytes, Option<u32>)>) -> Result<()> {
        self.consumers.members.lock().hear(member, Instant::now())?;
        let (mut commits, mut remainders) = (Vec::new(), Vec::new());
        for (receipt, first_rows) in receipts {
            let Some((region, whole)) = self.redeem(member, &receipt)? else { continue };
            match first_rows {
                None => commits.push((region, whole)),
                Some(rows) => {
                    commits.push((region, message::first_rows(&whole, rows.into())));
                    remainders.push(whole);
                }
            }
        }
        self.commit_in_regions(commits).await?;
        remainders.iter().for_each(|rest| self.hand_back(member, rest, Duration::ZERO));
        Ok(())
    }

    fn nack(&self, member: &MemberId, receipts: &[Bytes]) -> Result<()> {
        self.consumers.members.lock().hear(member, Instant::now())?;
        for receipt in receipts {
            if let Some((_, message)) = self.redeem(member, receipt)? {
                self.hand_back(member, &message, REST_AFTER_NACK);
            }
        }
        Ok(())
    }

    pub(super) async fn commit_in_regions(&self, commits: Vec<(usize, Commit)>) -> Result<()> {
        let by_region =
            commits.into_iter().into_group_map().into_iter().map(async |(region, commits)| {
                let command = Command::Commit { now_nanos: time::now(), commits: commits.clone() };
                let _ = self.node.submit(region, command)?.await?;
                for Commit { reader, partition, positions, .. } in commits {
                    self.consumers.subscription(reader).leases.lock().settle(partition, positions);
                }
                Ok(())
            });
        try_join_all(by_region).await.map(drop)
    }

    fn hand_back(&self, member: &MemberId, message: &Commit, rest: Duration) {
        let (shared, until) = (self.consumers.subscription(message.reader), Instant::now() + rest);
        shared.leases.lock().hand_back(
            message.partition,
            &message.positions,
            member.instance,
            until,
        );
    }

    /// The region and rows that a receipt names, or none if their stream has been deleted.
    fn redeem(&self, member: &MemberId, receipt: &[u8]) -> Result<Option<(usize, Commit)>> {
        let commit = message::read_receipt(receipt)?;
        let catalog = self.node.catalog.state();
        if catalog.subscriptions.get(commit.reader).is_none_or(|it| it.group != member.group) {
            return Err(error!(
                Stale,
                "the message is not from a subscription that group {:?} has", member.group
            ));
        }
        let stream = catalog.streams.get(commit.partition.stream);
        let stream =
            stream.filter(|stream| commit.partition.index < stream.layout.partitioning.count);
        Ok(stream.map(|stream| (catalog.region_of(stream, commit.partition.index), commit)))
    }
}
