use std::{borrow::Cow, fmt};

use kube::{CustomResource, KubeSchema, ResourceExt};
use runnel_proto::{self as proto, declare_request::Declaration, resource_status::Figures};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{
    Attached, DeletionPolicy, Status,
    attached::{CLUSTER_PATTERN, immutable, immutable_name},
    consumer_group::total_lag,
    status::{capped, reported, signed},
};

/// Which rows the topic shows. Filters may be edited, and apply to rows not yet handed out.
#[derive(Debug, Clone, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(group = "runnel.dev", version = "v1alpha1", kind = "Topic", namespaced, category = "runnel")]
#[kube(doc = "A view of streams that consumer groups subscribe to. It holds no data of its own.")]
#[kube(status = "TopicStatus")]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".status.mode"))]
#[kube(printcolumn(name = "Streams", type_ = "integer", json_path = ".status.matchedStreams"))]
#[kube(printcolumn(name = "Groups", type_ = "integer", json_path = ".status.groups"))]
#[kube(printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lagRows"))]
#[x_kube(validation = immutable_name())]
#[x_kube(validation = Rule::new("!has(self.mode) || !(self.mode in ['incremental', 'consensus']) || !(has(self.startTime) || has(self.endTime))")
    .message("an incremental topic takes no startTime or endTime; use the mode live"))]
#[serde(rename_all = "camelCase")]
pub struct TopicSpec {
    /// The StorageCluster: its name, or namespace/name. Immutable.
    #[schemars(pattern(CLUSTER_PATTERN))]
    #[x_kube(validation = immutable("cluster"))]
    pub cluster: String,
    /// The topic's name inside the cluster, if it is not metadata.name. Immutable.
    #[schemars(length(min = 1, max = 255))]
    pub name: Option<String>,
    /// A regex for whole database names, in any case. By default, all match.
    pub database: Option<String>,
    /// A regex for whole table names, in any case. By default, all match.
    pub table: Option<String>,
    /// A regex for whole column names, in any case. event_time and the tags are always shown.
    pub column: Option<String>,
    /// snapshot (the default) shows the rows stored when a group first subscribes; incremental
    /// (or consensus) those that arrive after; live (or initial) both. Immutable.
    #[x_kube(validation = immutable("mode"))]
    pub mode: Option<Mode>,
    /// The first event time shown: a time, a date, an integer in the cluster's precision, or "now",
    /// which makes live the default mode.
    pub start_time: Option<TimeBound>,
    /// The last event time shown, in the same forms. A date alone is its midnight, in UTC.
    pub end_time: Option<TimeBound>,
    /// Whether the groups' progress is kept (Retain) for a Topic of the same name and mode, or
    /// cleared (Delete), when this resource is deleted. Neither removes a stream's rows.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Snapshot,
    Incremental,
    Live,
    Consensus,
    Initial,
}

/// k8s-openapi's `IntOrString` has only 32 bits, which is too few for a time.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a time, a date or an integer")]
pub enum TimeBound {
    Ticks(i64),
    Text(String),
}

impl JsonSchema for TimeBound {
    fn schema_name() -> Cow<'static, str> {
        "TimeBound".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-int-or-string": true })
    }
}

impl fmt::Display for TimeBound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ticks(ticks) => ticks.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

pub type TopicStatus = Status<TopicFigures>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicFigures {
    /// snapshot, incremental or live.
    pub mode: String,
    /// The number of streams and tables that the topic covers.
    pub matched_streams: i64,
    /// The first 50 of them.
    pub streams: Vec<String>,
    /// The SQL statement that makes the same topic.
    pub create_statement: String,
    /// The number of groups that have progress on the topic, declared or not.
    pub groups: i64,
    /// The lag of all those groups together.
    pub lag_rows: i64,
    /// The first 50 of those groups.
    pub subscriptions: Vec<TopicSubscription>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicSubscription {
    /// The subscription's id, as SQL shows it.
    pub id: String,
    /// The group's name.
    pub consumer_group: String,
    /// The first 50 of the group's consumers on this topic.
    pub consumers: Vec<String>,
    /// The number of those consumers.
    pub consumer_count: i64,
    /// The rows that the group has not yet committed or passed over.
    pub lag_rows: i64,
}

impl From<proto::SubscriptionFigures> for TopicSubscription {
    fn from(subscription: proto::SubscriptionFigures) -> Self {
        Self {
            id: subscription.id,
            consumer_group: subscription.group,
            consumer_count: signed(subscription.consumers.len()),
            consumers: capped(subscription.consumers),
            lag_rows: signed(subscription.lag_rows),
        }
    }
}

reported!(Topic, TopicFigures);

impl Attached for Topic {
    fn cluster(&self) -> &str {
        &self.spec.cluster
    }

    fn declaration(&self) -> Declaration {
        let spec = self.spec.clone();
        let parameters = [
            ("database", spec.database),
            ("table", spec.table),
            ("column", spec.column),
            ("mode", spec.mode.map(|mode| format!("{mode:?}").to_lowercase())),
            ("start-time", spec.start_time.map(|time| time.to_string())),
            ("end-time", spec.end_time.map(|time| time.to_string())),
        ];
        Declaration::Topic(proto::TopicDeclaration {
            name: spec.name.unwrap_or_else(|| self.name_any()),
            parameters: parameters
                .into_iter()
                .filter_map(|(key, value)| Some((key.into(), value?)))
                .collect(),
        })
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy
    }

    fn figures(reported: Figures) -> Option<TopicFigures> {
        let Figures::Topic(topic) = reported else { return None };
        Some(TopicFigures {
            mode: topic.mode,
            matched_streams: signed(topic.matched_streams.len()),
            streams: capped(topic.matched_streams),
            create_statement: topic.create_statement,
            groups: signed(topic.subscriptions.len()),
            lag_rows: total_lag(&topic.subscriptions),
            subscriptions: capped(topic.subscriptions),
        })
    }
}
