//! The part of a subscription's status that is not stored.

use std::{collections::HashMap, ops::Range};

use rangemap::RangeSet;
use runnel_model::{Id, Label, PartitionId};
use serde::{Deserialize, Serialize};

use crate::{
    Node,
    catalog::{Catalog, GroupId, Owner, Topic},
    cluster::Ask,
    error::Result,
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Activity {
    pub(crate) consumers: Vec<Label>,
    in_flight: HashMap<PartitionId, RangeSet<u64>>,
    pub(crate) redelivered_rows: u64,
}

impl Activity {
    pub(crate) fn in_flight_rows(&self) -> u64 {
        let runs = self.in_flight.values().flat_map(RangeSet::iter);
        runs.fold(0, |rows, run| rows.saturating_add(run.end - run.start))
    }

    /// How many of these rows are in consumers' hands.
    pub(crate) fn in_flight_among(&self, partition: PartitionId, runs: &[Range<u64>]) -> u64 {
        let Some(held) = self.in_flight.get(&partition) else { return 0 };
        let common = runs.iter().flat_map(|run| {
            held.overlapping(run).map(|it| it.end.min(run.end) - it.start.max(run.start))
        });
        common.sum()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Activities {
    /// Leaves out those that have none.
    by_subscription: HashMap<Id, Activity>,
    /// The current one, since the coordinator leads the catalog.
    pub(crate) catalog_version: u64,
}

impl Activities {
    pub(crate) fn of(&self, subscription: Id) -> Activity {
        self.by_subscription.get(&subscription).cloned().unwrap_or_default()
    }

    /// The groups that have a consumer on `topic`.
    pub(crate) fn groups_consuming(&self, catalog: &Catalog, topic: &Topic) -> Vec<Label> {
        let subscriptions = catalog.subscriptions.of_topic(topic.id);
        subscriptions
            .filter(|it| !self.of(it.id).consumers.is_empty())
            .map(|it| it.group.clone())
            .collect()
    }
}

impl Node {
    /// Of the subscriptions that a resource's status shows, or else of all.
    pub(crate) async fn activities(&self, of: Option<&Owner>) -> Result<Activities> {
        self.ask_leader(GroupId::Catalog, ReadActivities { of: of.cloned() }).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadActivities {
    of: Option<Owner>,
}

impl Ask for ReadActivities {
    type Answer = Activities;

    async fn answer(self, node: &Node) -> Result<Activities> {
        let (consumers, catalog) = (node.coordinator().await?.consumers, node.catalog.state());
        let subscriptions: Vec<_> = match &self.of {
            Some(owner) => catalog.subscriptions_of(owner).collect(),
            None => catalog.subscriptions.iter().collect(),
        };
        let activities = subscriptions.into_iter().filter_map(|subscription| {
            let topic = &catalog.topic_of(subscription.id)?.name;
            let activity =
                consumers.with_live_leases(subscription, topic, |leases, consumers| Activity {
                    consumers,
                    in_flight: leases.in_flight(),
                    redelivered_rows: leases.redelivered_rows,
                });
            (activity != Activity::default()).then_some((subscription.id, activity))
        });
        let of_kafka = catalog.kafka_subscriptions.iter().take_while(|_| self.of.is_none());
        let of_kafka = of_kafka.filter_map(|subscription| {
            let stream = &catalog.streams.get(subscription.stream)?.name;
            let consumers = consumers.kafka.lock().consuming(&catalog, &subscription.group, stream);
            (!consumers.is_empty())
                .then(|| (subscription.id, Activity { consumers, ..Activity::default() }))
        });
        Ok(Activities {
            by_subscription: activities.chain(of_kafka).collect(),
            catalog_version: catalog.version(),
        })
    }
}
