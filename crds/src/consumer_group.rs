//! The ConsumerGroup kind.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, KubeSchema, ResourceExt};
use runnel_model::limits;
use runnel_proto::{self as proto, declare_request::Declaration, resource_status::Figures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    attached::{Attached, ReaderRows},
    deletion_policy::DeletionPolicy,
    resource::impl_runnel_resource,
    status::{Status, capped, capped_keeping_losses, is_zero, max_listed, signed, whole_seconds},
    time_bound::TimeBound,
    validation::{CLUSTER_PATTERN, USER_PATTERN, immutable, immutable_if_set},
};

/// The group's topics, and how their messages are delivered.
#[derive(Debug, Clone, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "runnel.dev",
    version = "v1alpha1",
    kind = "ConsumerGroup",
    namespaced,
    category = "runnel"
)]
#[kube(
    doc = "A group of consumers that share the messages of some topics. The group's progress is kept when this resource is deleted."
)]
#[kube(status = "ConsumerGroupStatus")]
#[kube(printcolumn(name = "Topics", type_ = "string", json_path = ".spec.topics"))]
#[kube(printcolumn(name = "Consumers", type_ = "integer", json_path = ".status.consumers"))]
#[kube(printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lagRows"))]
#[x_kube(validation = immutable_if_set("name"))]
#[serde(rename_all = "camelCase")]
pub struct ConsumerGroupSpec {
    /// The StorageCluster to attach to, as name or namespace/name. Immutable.
    #[schemars(pattern(CLUSTER_PATTERN))]
    #[x_kube(validation = immutable("cluster"))]
    pub cluster: String,
    /// The group's name inside the cluster. The default is metadata.name. Immutable.
    #[schemars(length(min = 1, max = limits::NAME_BYTES))]
    pub name: Option<String>,
    /// The topics to subscribe to, by their names inside the cluster. The group is subscribed to exactly
    /// these topics, even while it has no consumers.
    #[schemars(length(min = 1))]
    pub topics: Vec<String>,
    /// The login name of the user whose consumers may join the group. By default, any user with the SYSTEM privilege may.
    #[schemars(length(min = 1, max = limits::NAME_BYTES), pattern(USER_PATTERN))]
    pub user: Option<String>,
    /// If true, only one consumer at a time holds uncommitted messages of a partition, so they are processed in order.
    #[serde(default)]
    pub ordered: bool,
    /// How long a consumer may leave a message uncommitted before it is delivered again, like 500ms, 60s or 5m.
    /// The default is 60s.
    pub redeliver_after: Option<String>,
    /// How often a message may be delivered without being committed. After that, its rows go to their
    /// database's _rejected. By default, there is no limit.
    #[schemars(range(min = 1))]
    pub max_deliveries: Option<i32>,
    /// Moves the group's position on all its topics. The move happens once for each value of reset.id.
    pub reset: Option<Reset>,
}

/// A one-time move of a group's position.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reset {
    /// Any name for this reset. The cluster remembers it, so set a new one to move the group again.
    #[schemars(length(min = 1, max = limits::NAME_BYTES))]
    pub id: String,
    /// Where to move: earliest, latest, or the time at which rows arrived. Give that as a time, a date, or
    /// an integer in the cluster's timestampPrecision.
    pub to: TimeBound,
}

impl From<Reset> for proto::Reset {
    fn from(Reset { id, to }: Reset) -> Self {
        Self { id, to: to.to_string() }
    }
}

/// The status of a ConsumerGroup.
pub type ConsumerGroupStatus = Status<GroupFigures>;

/// The status fields that are specific to a ConsumerGroup.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupFigures {
    /// The sum of lagRows over all the group's subscriptions.
    pub lag_rows: i64,
    /// The number of consumers in the group.
    pub consumers: i64,
    #[doc = concat!("The first ", max_listed!(), " subscriptions, one for each topic.")]
    pub subscriptions: Vec<GroupSubscription>,
    /// The number of subscriptions.
    pub subscription_count: i64,
}

/// The progress of the group on one topic.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupSubscription {
    /// The subscription's id, as SQL shows it.
    pub id: String,
    /// The topic's name.
    pub topic: String,
    /// Idle (no consumers), Active, or Completed (every row of a snapshot topic is committed).
    pub state: String,
    #[doc = concat!("The first ", max_listed!(), " of the group's consumers on this topic.")]
    pub consumers: Vec<String>,
    /// The number of the group's consumers on this topic.
    pub consumer_count: i64,
    /// The rows that are not yet committed or skipped. If the topic has a filter or a processor, this is an upper bound.
    pub lag_rows: i64,
    /// The rows that were delivered and are not yet committed.
    pub in_flight_rows: i64,
    /// The rows that were delivered and committed.
    pub committed_rows: i64,
    /// The rows that were delivered more than once. The count restarts when another node becomes the coordinator.
    pub redelivered_rows: i64,
    /// The rows that retention removed before the group had committed them.
    pub lost_rows: i64,
    /// The stored rows that were skipped because the group's user lacked SELECT on their stream.
    pub skipped_rows: i64,
    /// The rows that went to _rejected: a consumer rejected them, they passed maxDeliveries, or the topic's filter failed on them.
    #[serde(default)]
    #[schemars(skip_serializing_if = "is_zero")]
    pub rejected_rows: i64,
    /// When a consumer last committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_commit_time: Option<Time>,
}

impl From<proto::SubscriptionFigures> for GroupSubscription {
    fn from(subscription: proto::SubscriptionFigures) -> Self {
        Self {
            id: subscription.id,
            topic: subscription.topic,
            state: subscription.state,
            consumer_count: signed(subscription.consumers.len()),
            consumers: capped(subscription.consumers),
            lag_rows: signed(subscription.lag_rows),
            in_flight_rows: signed(subscription.in_flight_rows),
            committed_rows: signed(subscription.committed_rows),
            redelivered_rows: signed(subscription.redelivered_rows),
            lost_rows: signed(subscription.lost_rows),
            skipped_rows: signed(subscription.skipped_rows),
            rejected_rows: signed(subscription.rejected_rows),
            last_commit_time: whole_seconds(subscription.last_commit_nanos),
        }
    }
}

pub(crate) fn total_lag(subscriptions: &[proto::SubscriptionFigures]) -> i64 {
    signed(subscriptions.iter().map(|subscription| subscription.lag_rows).sum::<u64>())
}

impl_runnel_resource!(ConsumerGroup, GroupFigures);

impl Attached for ConsumerGroup {
    fn cluster(&self) -> &str {
        &self.spec.cluster
    }

    fn declaration(&self) -> Declaration {
        let ConsumerGroupSpec { name, topics, user, ordered, redeliver_after, reset, .. } =
            self.spec.clone();
        Declaration::Group(proto::GroupDeclaration {
            name: name.unwrap_or_else(|| self.name_any()),
            topics,
            ordered,
            redeliver_after: redeliver_after.unwrap_or_default(),
            reset: reset.map(Into::into),
            user: user.unwrap_or_default(),
            // The node refuses 0, and so a negative limit.
            max_deliveries: self.spec.max_deliveries.map(|limit| limit.try_into().unwrap_or(0)),
        })
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        DeletionPolicy::Retain
    }

    fn lost_rows(figures: &GroupFigures) -> Vec<ReaderRows> {
        let loss = |subscription: &GroupSubscription| ReaderRows {
            reader: format!("subscription {}", subscription.id),
            rows: subscription.lost_rows,
        };
        figures.subscriptions.iter().map(loss).collect()
    }

    fn dropped_rows(figures: &GroupFigures) -> Vec<ReaderRows> {
        let dropped = |subscription: &GroupSubscription| ReaderRows {
            reader: format!("subscription {}", subscription.id),
            rows: subscription.rejected_rows,
        };
        figures.subscriptions.iter().map(dropped).collect()
    }

    fn figures(reported: Figures) -> Option<GroupFigures> {
        let Figures::Group(proto::GroupFigures { subscriptions, .. }) = reported else {
            return None;
        };
        let consumers: BTreeSet<_> =
            subscriptions.iter().flat_map(|subscription| &subscription.consumers).collect();
        Some(GroupFigures {
            lag_rows: total_lag(&subscriptions),
            consumers: signed(consumers.len()),
            subscription_count: signed(subscriptions.len()),
            subscriptions: capped_keeping_losses(subscriptions, |subscription| {
                subscription.lost_rows + subscription.rejected_rows
            }),
        })
    }
}
