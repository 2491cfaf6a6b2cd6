//! What the coordinator keeps in memory during one Raft term.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use runnel_catalog::{Catalog, Subscription};
use runnel_env::Instant;
use runnel_kafka_groups::KafkaGroups;
use runnel_leases::Leases;
use runnel_model::{Id, Label};
use tokio::sync::Notify;

use crate::{gates::Gates, members::Members};

/// The members and leases of all groups. Each term starts with a new one, because another node may
/// have coordinated in between.
#[derive(Default)]
pub(crate) struct CoordinatorState {
    pub(crate) term: u64,
    /// May be locked while a subscription's leases are locked, but not the other way round.
    pub(crate) members: Mutex<Members>,
    pub(crate) kafka_groups: Mutex<KafkaGroups>,
    pub(crate) subscriptions: Mutex<HashMap<Id, Arc<SubscriptionState>>>,
    /// For each group with a waiting poll: wakes its polls after a request that may have released rows.
    waiting: Mutex<HashMap<Label, Weak<Notify>>>,
}

/// The coordinator's state for one subscription.
#[derive(Default)]
pub(crate) struct SubscriptionState {
    /// Held from listing the candidates until they are leased, so that no two polls get the same rows.
    pub(crate) acquiring: tokio::sync::Mutex<Gates>,
    pub(crate) leases: Mutex<Leases>,
}

impl CoordinatorState {
    /// The state at the start of a term: no leases, and the previous coordinator's members awaited.
    pub(crate) fn new(term: u64, catalog: &Catalog, now: Instant) -> Self {
        let groups = catalog.group_members.iter();
        let groups = groups.map(|record| (record.group.clone(), record.consumers.clone()));
        let kafka_groups =
            catalog.kafka_subscriptions.iter().map(|subscription| subscription.group.clone());
        Self {
            term,
            members: Members::awaiting(groups, now).into(),
            kafka_groups: KafkaGroups::awaiting(kafka_groups, now).into(),
            ..Self::default()
        }
    }

    /// What a waiting poll of the group is woken by, for as long as it keeps this.
    pub(crate) fn waker_of(&self, group: &Label) -> Arc<Notify> {
        let mut waiting = self.waiting.lock();
        waiting.get(group).and_then(Weak::upgrade).unwrap_or_else(|| {
            let waker = Arc::default();
            waiting.insert(group.clone(), Arc::downgrade(&waker));
            waker
        })
    }

    pub(crate) fn wake_polls_of(&self, group: &Label) {
        if let Some(waker) = self.waiting.lock().get(group).and_then(Weak::upgrade) {
            waker.notify_waiters();
        }
    }

    pub(crate) fn forget_unused_wakers(&self) {
        self.waiting.lock().retain(|_, waker| waker.strong_count() > 0);
    }

    pub(crate) fn subscription(&self, id: Id) -> Arc<SubscriptionState> {
        self.subscriptions.lock().entry(id).or_default().clone()
    }

    /// Ends the leases that have expired, are from an earlier epoch, or whose holder has gone. Then
    /// calls `read` with the remaining leases and the names of the members that consume `topic`.
    pub(crate) fn with_live_leases<T>(
        &self,
        subscription: &Subscription,
        topic: &Label,
        now: Instant,
        read: impl FnOnce(&mut Leases, Vec<Label>) -> T,
    ) -> T {
        let state = self.subscription(subscription.id);
        let mut leases = state.leases.lock();
        let (names, instances): (_, Vec<_>) =
            self.members.lock().consuming(&subscription.group, topic, now).into_iter().unzip();
        leases.enter_epoch(subscription.epoch());
        leases.expire(&instances, now);
        read(&mut leases, names)
    }
}
