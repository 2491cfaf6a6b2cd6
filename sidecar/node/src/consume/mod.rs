//! Consumer groups: who is in them, what they hold, and what they commit.
//!
//! Only commits are durable. A receipt names its rows in full, so it can be committed after a
//! restart has wiped out the members and their leases.

mod dispatch;
mod leases;
mod members;
mod message;
mod poll;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::future::try_join_all;
use itertools::Itertools;
use leases::Leases;
pub(crate) use members::MemberId;
use members::Members;
use parking_lot::Mutex;
pub(crate) use poll::Poll;
use runnel_model::{Id, Label, time};
use tokio::sync::Notify;

use crate::{
    Node,
    catalog::{Catalog, Draft, Subscription, Topic},
    error::{Result, error},
    region::{Command, Commit},
};

/// How long a message that was handed back waits, so that it cannot starve those behind it.
const REST_AFTER_NACK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Consumers {
    members: Mutex<Members>,
    leases: Mutex<HashMap<Id, Arc<Mutex<Leases>>>>,
    /// Wakes the polls that wait for what another consumer held.
    freed: Notify,
}

/// The part of a subscription's status that is not stored.
pub(crate) struct Activity {
    pub(crate) consumers: Vec<Label>,
    pub(crate) in_flight_rows: u64,
    pub(crate) redelivered_rows: u64,
}

impl Consumers {
    pub(crate) fn activity(&self, subscription: &Subscription, topic: &Topic) -> Activity {
        let leases = self.leases(subscription.id);
        let mut leases = leases.lock();
        let consumers = self.expire(&mut leases, &subscription.group, &topic.name, Instant::now());
        Activity {
            consumers,
            in_flight_rows: leases.in_flight_rows(),
            redelivered_rows: leases.redelivered_rows,
        }
    }

    /// The groups that have a consumer on `topic`.
    pub(crate) fn groups_consuming(&self, catalog: &Catalog, topic: &Topic) -> Vec<Label> {
        let (members, now) = (self.members.lock(), Instant::now());
        let groups =
            catalog.subscriptions.of_topic(topic.id).map(|subscription| &subscription.group);
        groups
            .filter(|group| !members.consuming(group, &topic.name, now).is_empty())
            .cloned()
            .collect()
    }

    pub(crate) fn heartbeat(&self, member: &MemberId) -> Result<()> {
        self.members.lock().hear(member, Instant::now())
    }

    pub(crate) fn leave(&self, member: &MemberId) {
        self.members.lock().leave(member);
        self.freed.notify_waiters();
    }

    fn leases(&self, subscription: Id) -> Arc<Mutex<Leases>> {
        self.leases.lock().entry(subscription).or_default().clone()
    }

    /// Frees what has run out or is held by members that have gone, and names those that remain.
    fn expire(
        &self,
        leases: &mut Leases,
        group: &Label,
        topic: &Label,
        now: Instant,
    ) -> Vec<Label> {
        let (names, instances): (_, Vec<_>) =
            self.members.lock().consuming(group, topic, now).into_iter().unzip();
        leases.expire(&instances, now);
        names
    }
}

impl Node {
    /// Drops silent members, and the leases of subscriptions that have been dropped.
    pub(crate) fn forget_consumers(&self) {
        self.consumers.members.lock().forget_silent(Instant::now());
        // Read under the lock, the catalog has every subscription that has leases and still exists.
        let mut leases = self.consumers.leases.lock();
        let catalog = self.catalog.state();
        leases.retain(|id, _| catalog.subscriptions.get(*id).is_some());
    }

    /// Returns once the group's start on each topic is fixed.
    pub(crate) async fn join(
        &self,
        member: &MemberId,
        topics: Vec<Label>,
        timeout: Duration,
        resume: bool,
    ) -> Result<()> {
        let subscribe = |draft: &mut Draft| {
            topics
                .iter()
                .map(|topic| draft.subscribe(&member.group, topic))
                .collect::<Result<Vec<_>>>()
        };
        for subscription in self.transact(subscribe).await? {
            self.start_readers(&self.catalog.state().feeds(&subscription)).await?;
        }
        self.consumers.members.lock().join(member, topics, timeout, resume, Instant::now())?;
        self.consumers.freed.notify_waiters();
        Ok(())
    }

    /// Commits each receipt's message, or so many of its first rows.
    pub(crate) async fn commit(
        &self,
        member: &MemberId,
        receipts: Vec<(Bytes, Option<u32>)>,
    ) -> Result<()> {
        self.consumers.heartbeat(member)?;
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
        self.consumers.freed.notify_waiters();
        Ok(())
    }

    pub(crate) fn nack(&self, member: &MemberId, receipts: &[Bytes]) -> Result<()> {
        self.consumers.heartbeat(member)?;
        for receipt in receipts {
            if let Some((_, message)) = self.redeem(member, receipt)? {
                self.hand_back(member, &message, REST_AFTER_NACK);
            }
        }
        Ok(())
    }

    async fn commit_in_regions(&self, commits: Vec<(usize, Commit)>) -> Result<()> {
        let by_region =
            commits.into_iter().into_group_map().into_iter().map(async |(region, commits)| {
                self.regions[region]
                    .run(Command::Commit { now_nanos: time::now(), commits: commits.clone() })
                    .await?;
                for Commit { reader, partition, positions, .. } in commits {
                    self.consumers.leases(reader).lock().settle(partition, positions);
                }
                Ok(())
            });
        try_join_all(by_region).await.map(drop)
    }

    fn hand_back(&self, member: &MemberId, message: &Commit, rest: Duration) {
        let leases = self.consumers.leases(message.reader);
        leases.lock().hand_back(
            message.partition,
            &message.positions,
            member.instance,
            Instant::now() + rest,
        );
    }

    /// The region and rows that a receipt names, or none if their stream has been deleted.
    fn redeem(&self, member: &MemberId, receipt: &[u8]) -> Result<Option<(usize, Commit)>> {
        let commit = message::read_receipt(receipt)?;
        let catalog = self.catalog.state();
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
