//! The part of a subscription's status that only the coordinator's memory has.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use rangemap::RangeSet;
use runnel_catalog::{Catalog, GroupId, Owner, Topic};
use runnel_cluster::{Handler, Rpc};
use runnel_error::Result;
use runnel_kafka_groups::GroupKey;
use runnel_model::{Id, Label, PartitionId};
use runnel_proto::ConnectorReport;
use serde::{Deserialize, Serialize};

use crate::service::ConsumerGroups;

/// What the coordinator knows of one subscription.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    /// The names of its live members.
    pub consumers: Vec<Label>,
    in_flight: HashMap<PartitionId, RangeSet<u64>>,
    /// Counted since the current coordinator took over.
    pub redelivered_rows: u64,
}

impl Activity {
    /// How many rows have been delivered, and neither committed nor released.
    pub fn in_flight_rows(&self) -> u64 {
        let runs = self.in_flight.values().flat_map(RangeSet::iter);
        runs.fold(0, |rows, run| rows.saturating_add(run.end - run.start))
    }

    /// How many of these rows are in flight.
    pub fn in_flight_among(&self, partition: PartitionId, runs: &[Range<u64>]) -> u64 {
        let Some(held) = self.in_flight.get(&partition) else { return 0 };
        let common = runs.iter().flat_map(|run| {
            held.overlapping(run)
                .map(|leased| leased.end.min(run.end) - leased.start.max(run.start))
        });
        common.sum()
    }
}

/// The `Activity` of several subscriptions.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Activities {
    /// Leaves out the subscriptions that have no activity.
    by_subscription: HashMap<Id, Activity>,
    /// What connectors say of themselves, by group. Leaves out the groups that have none.
    pub reports: BTreeMap<Label, Vec<ConnectorReport>>,
    /// The catalog's latest version, which the coordinator knows because it leads the catalog.
    pub catalog_version: u64,
}

impl Activities {
    /// The activity of one subscription, which is empty if none was reported.
    pub fn of(&self, subscription: Id) -> Activity {
        self.by_subscription.get(&subscription).cloned().unwrap_or_default()
    }

    /// The groups that have a consumer on `topic`.
    pub fn groups_consuming(&self, catalog: &Catalog, topic: &Topic) -> Vec<Label> {
        let subscriptions = catalog.subscriptions.of_topic(topic.id);
        subscriptions
            .filter(|subscription| !self.of(subscription.id).consumers.is_empty())
            .map(|subscription| subscription.group.clone())
            .collect()
    }
}

impl ConsumerGroups {
    /// The activity of the subscriptions that `owner`'s status shows, or of all if there is no owner.
    pub async fn activities(&self, owner: Option<&Owner>) -> Result<Activities> {
        self.router.call_leader(GroupId::Catalog, ReadActivities { owner: owner.cloned() }).await
    }
}

/// Asks the coordinator for [`Activities`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadActivities {
    owner: Option<Owner>,
}

impl Rpc for ReadActivities {
    const NAME: &str = "ReadActivities";
    type Response = Activities;
}

impl Handler<ReadActivities> for ConsumerGroups {
    async fn handle(&self, ReadActivities { owner }: ReadActivities) -> Result<Activities> {
        let state = self.coordinator().await?.state;
        let catalog = self.catalog.local();
        let subscriptions: Vec<_> = match &owner {
            Some(owner) => catalog.subscriptions_of(owner).collect(),
            None => catalog.subscriptions.iter().collect(),
        };
        let activities = subscriptions.into_iter().filter_map(|subscription| {
            let topic = &catalog.topic_of(subscription.id)?.name;
            let activity =
                state.with_live_leases(subscription, topic, self.env.now(), |leases, consumers| {
                    Activity {
                        consumers,
                        in_flight: leases.in_flight(),
                        redelivered_rows: leases.redelivered_rows(),
                    }
                });
            (activity != Activity::default()).then_some((subscription.id, activity))
        });
        let of_kafka = catalog.kafka_subscriptions.iter().take_while(|_| owner.is_none());
        let of_kafka = of_kafka.filter_map(|subscription| {
            let stream = &catalog.streams.get(subscription.stream)?.name;
            let key = GroupKey::resolve(&catalog, &subscription.group, &Label::root_user());
            let consumers = state.kafka_groups.lock().consuming(&key, stream);
            (!consumers.is_empty())
                .then(|| (subscription.id, Activity { consumers, ..Activity::default() }))
        });
        let groups: Vec<_> = match &owner {
            Some(owner) => catalog.groups.owned_by(owner).map(|group| group.name.clone()).collect(),
            None => state.members.lock().groups().cloned().collect(),
        };
        let reports = groups.into_iter().filter_map(|group| {
            let reports = state.members.lock().reports(&group, self.env.now());
            (!reports.is_empty()).then_some((group, reports))
        });
        Ok(Activities {
            reports: reports.collect(),
            by_subscription: activities.chain(of_kafka).collect(),
            catalog_version: catalog.version(),
        })
    }
}
