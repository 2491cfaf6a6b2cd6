use std::collections::BTreeSet;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{CustomResource, KubeSchema, ResourceExt};
use runnel_proto::{self as proto, declare_request::Declaration, resource_status::Figures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Attached, DeletionPolicy, Loss, Status, TimeBound,
    attached::{CLUSTER_PATTERN, immutable, immutable_if_set},
    status::{capped, capped_keeping_losses, reported, signed},
    user::USER_PATTERN,
};

/// The group's topics, and how their messages are handed out.
#[derive(Debug, Clone, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "runnel.dev",
    version = "v1alpha1",
    kind = "ConsumerGroup",
    namespaced,
    category = "runnel"
)]
#[kube(
    doc = "Consumers that share the messages of some topics, and their progress, which outlives this resource."
)]
#[kube(status = "ConsumerGroupStatus")]
#[kube(printcolumn(name = "Topics", type_ = "string", json_path = ".spec.topics"))]
#[kube(printcolumn(name = "Consumers", type_ = "integer", json_path = ".status.consumers"))]
#[kube(printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lagRows"))]
#[x_kube(validation = immutable_if_set("name"))]
#[serde(rename_all = "camelCase")]
pub struct ConsumerGroupSpec {
    /// The StorageCluster: its name, or namespace/name. Immutable.
    #[schemars(pattern(CLUSTER_PATTERN))]
    #[x_kube(validation = immutable("cluster"))]
    pub cluster: String,
    /// The group's name inside the cluster, if it is not metadata.name. Immutable.
    #[schemars(length(min = 1, max = 255))]
    pub name: Option<String>,
    /// The topics' names inside the cluster. The group is subscribed to these, and to no others,
    /// with or without consumers.
    #[schemars(length(min = 1))]
    pub topics: Vec<String>,
    /// The user whose consumers may join, by the name that it logs in with. By default, any with SYSTEM.
    #[schemars(length(min = 1, max = 255), pattern(USER_PATTERN))]
    pub user: Option<String>,
    /// Whether only one consumer at a time may hold the messages of a partition.
    #[serde(default)]
    pub ordered: bool,
    /// How long a consumer may hold a message before it is handed out again, like 500ms, 60s or 5m.
    /// The default is 60s.
    pub redeliver_after: Option<String>,
    /// Moves the group on all its topics, once for each id.
    pub reset: Option<Reset>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Reset {
    /// Any name. The cluster remembers it, so give a new one to move the group again.
    #[schemars(length(min = 1, max = 255))]
    pub id: String,
    /// earliest, latest, or a time of arrival: a time, a date or an integer in the cluster's precision.
    pub to: TimeBound,
}

pub type ConsumerGroupStatus = Status<GroupFigures>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupFigures {
    /// The lag of all the group's subscriptions together.
    pub lag_rows: i64,
    /// The number of consumers in the group.
    pub consumers: i64,
    /// The first 50 subscriptions, one for each topic.
    pub subscriptions: Vec<GroupSubscription>,
    /// The number of subscriptions.
    pub subscription_count: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupSubscription {
    /// The subscription's id, as SQL shows it.
    pub id: String,
    /// The topic's name.
    pub topic: String,
    /// Idle (no consumers), Active, or Completed (a snapshot that is wholly committed).
    pub state: String,
    /// The first 50 of the group's consumers on this topic.
    pub consumers: Vec<String>,
    /// The number of those consumers.
    pub consumer_count: i64,
    /// The rows not yet committed or passed over. With a time filter or a processor this is an upper bound.
    pub lag_rows: i64,
    /// The rows that consumers hold and have not committed.
    pub in_flight_rows: i64,
    /// The rows that were delivered and committed.
    pub committed_rows: i64,
    /// The rows handed out more than once, since the coordinating node last changed.
    pub redelivered_rows: i64,
    /// The rows that retention removed before the group had committed them.
    pub lost_rows: i64,
    /// The stored rows that were passed over because the group's user lacked SELECT on their stream.
    pub skipped_rows: i64,
    /// When a consumer last committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_commit_time: Option<Time>,
}

impl From<proto::SubscriptionFigures> for GroupSubscription {
    fn from(subscription: proto::SubscriptionFigures) -> Self {
        // Kubernetes keeps whole seconds, and a finer time would never equal the one it has.
        let last_commit = subscription.last_commit_nanos.map(|nanos| nanos / 1_000_000_000);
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
            last_commit_time: last_commit
                .and_then(|second| Timestamp::from_second(second).ok())
                .map(Time),
        }
    }
}

pub(crate) fn total_lag(subscriptions: &[proto::SubscriptionFigures]) -> i64 {
    signed(subscriptions.iter().map(|subscription| subscription.lag_rows).sum::<u64>())
}

reported!(ConsumerGroup, GroupFigures);

impl Attached for ConsumerGroup {
    fn cluster(&self) -> &str {
        &self.spec.cluster
    }

    fn declaration(&self) -> Declaration {
        let ConsumerGroupSpec { name, topics, user, ordered, redeliver_after, reset, .. } =
            self.spec.clone();
        let (name, redeliver_after) =
            (name.unwrap_or_else(|| self.name_any()), redeliver_after.unwrap_or_default());
        let reset = reset.map(|Reset { id, to }| proto::Reset { id, to: to.to_string() });
        Declaration::Group(proto::GroupDeclaration {
            name,
            topics,
            ordered,
            redeliver_after,
            reset,
            user: user.unwrap_or_default(),
        })
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        DeletionPolicy::Retain
    }

    fn losses(figures: &GroupFigures) -> Vec<Loss> {
        let loss = |it: &GroupSubscription| Loss {
            reader: format!("subscription {}", it.id),
            rows: it.lost_rows,
        };
        figures.subscriptions.iter().map(loss).collect()
    }

    fn figures(reported: Figures) -> Option<GroupFigures> {
        let Figures::Group(proto::GroupFigures { subscriptions }) = reported else { return None };
        let consumers: BTreeSet<_> = subscriptions.iter().flat_map(|it| &it.consumers).collect();
        Some(GroupFigures {
            lag_rows: total_lag(&subscriptions),
            consumers: signed(consumers.len()),
            subscription_count: signed(subscriptions.len()),
            subscriptions: capped_keeping_losses(subscriptions, |it| it.lost_rows),
        })
    }
}
