//! The catalog's leader keeps track of consumers.

use std::{collections::HashMap, sync::Arc, time::Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use runnel_consensus::Leadership;
use runnel_model::{Id, Label};
use tokio::sync::Notify;

use super::{kafka::KafkaGroups, leases::Leases, members::Members};
use crate::{
    Node,
    catalog::{Draft, GroupId, Subscription},
    error::{Result, log_failure},
};

const TENDING_BEATS: u32 = 4;

/// The consumers of this node's latest term as coordinator. An earlier term's are out of date.
#[derive(Default)]
pub(crate) struct Coordination(Mutex<(u64, Arc<Consumers>)>);

#[derive(Default)]
pub(super) struct Consumers {
    pub(super) members: Mutex<Members>,
    pub(super) kafka: Mutex<KafkaGroups>,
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

    /// Frees what has run out or is held by members that have gone. `look` then gets the leases and
    /// the members that remain.
    pub(super) fn with_live_leases<T>(
        &self,
        subscription: &Subscription,
        topic: &Label,
        look: impl FnOnce(&Leases, Vec<Label>) -> T,
    ) -> T {
        let shared = self.subscription(subscription.id);
        let (mut leases, now) = (shared.leases.lock(), Instant::now());
        let (names, instances): (_, Vec<_>) =
            self.members.lock().consuming(&subscription.group, topic, now).into_iter().unzip();
        leases.enter(subscription.epoch());
        leases.expire(&instances, now);
        look(&leases, names)
    }
}

pub(super) struct Coordinator {
    pub(super) node: Node,
    pub(super) leadership: Leadership,
    pub(super) consumers: Arc<Consumers>,
}

impl Node {
    pub(super) async fn coordinator(&self) -> Result<Coordinator> {
        let leadership = self.confirmed_leadership(GroupId::Catalog).await?;
        let mut latest = self.coordination.0.lock();
        leadership.check()?;
        if latest.0 != leadership.term() {
            let (catalog, now) = (self.catalog.state(), Instant::now());
            let (members, kafka) = (
                Members::awaited(&catalog, now).into(),
                KafkaGroups::awaited(&catalog, now).into(),
            );
            *latest =
                (leadership.term(), Arc::new(Consumers { members, kafka, ..Consumers::default() }));
        }
        Ok(Coordinator { node: self.clone(), leadership, consumers: latest.1.clone() })
    }

    /// Drops silent members, and the leases of subscriptions that have been dropped.
    pub(crate) async fn tend_consumers(self) {
        loop {
            tokio::time::sleep(self.pace().beats(TENDING_BEATS)).await;
            self.forget_dropped();
            let catalog = self.catalog.state();
            if catalog.rosters.count() + catalog.kafka_subscriptions.count() > 0 {
                log_failure(
                    "call the roll of consumers",
                    async { self.coordinator().await?.call_roll().await }.await,
                );
            }
        }
    }

    fn forget_dropped(&self) {
        let consumers = self.coordination.0.lock().1.clone();
        consumers.members.lock().forget_silent(Instant::now());
        consumers.kafka.lock().tick(Instant::now());
        // Read under the lock, the catalog has every subscription that has leases and still exists.
        let mut subscriptions = consumers.subscriptions.lock();
        let catalog = self.catalog.state();
        subscriptions.retain(|id, _| catalog.subscriptions.get(*id).is_some());
    }
}

impl Coordinator {
    /// Makes the catalog list the present members of these groups.
    pub(super) async fn record_members(&self, groups: &[Label]) -> Result<()> {
        let record = |draft: &mut Draft| {
            self.leadership.check()?;
            for group in groups {
                draft
                    .put_roster(group, self.consumers.members.lock().roster(group, Instant::now()));
            }
            Ok(())
        };
        self.node.transact(record).await
    }

    async fn call_roll(&self) -> Result<()> {
        let mut groups =
            self.node.catalog.state().rosters.iter().map(|it| it.group.clone()).collect_vec();
        groups.extend(self.consumers.members.lock().groups().cloned());
        self.record_members(&groups.into_iter().unique().collect_vec()).await
    }
}
