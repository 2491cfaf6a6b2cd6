use std::{borrow::Cow, collections::BTreeMap, fmt};

use kube::{CustomResource, KubeSchema, ResourceExt, core::Rule};
use runnel_proto::{self as proto, declare_request::Declaration, resource_status::Figures};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Attached, DeletionPolicy, Loss, Retention, Status,
    attached::{CLUSTER_PATTERN, immutable, immutable_if_set},
    consumer_group::total_lag,
    status::{capped, capped_keeping_losses, reported, signed},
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
#[x_kube(validation = immutable_if_set("name"))]
#[x_kube(validation = immutable_if_set("format"))]
#[x_kube(validation = immutable_if_set("retention"))]
#[x_kube(validation = not_incremental("has(self.startTime) || has(self.endTime)", "startTime or endTime"))]
#[x_kube(validation = not_incremental("has(self.strict) || has(self.looseRange)", "strict or looseRange"))]
#[x_kube(validation = not_incremental("has(self.processor)", "processor"))]
#[x_kube(validation = not_incremental("has(self.format) && self.format != 'SubscriptionRecordHandler'", "TsFile format"))]
#[x_kube(validation = Rule::new("!has(self.retention) || (has(self.mode) ? self.mode != 'snapshot' : has(self.startTime))")
    .message("a snapshot topic takes no retention; use the mode live or incremental"))]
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
    // Spelling out the default is no change, so the node judges a mode that is added or removed.
    #[x_kube(validation = immutable("mode"))]
    pub mode: Option<Mode>,
    /// The first event time shown: a time, a date, an integer in the cluster's precision, or "now",
    /// which makes live the default mode.
    pub start_time: Option<TimeBound>,
    /// The last event time shown, in the same forms. A date alone is its midnight, in UTC.
    pub end_time: Option<TimeBound>,
    /// SubscriptionRecordHandler (the default) delivers rows, and SubscriptionTsFileHandler (or
    /// TsFileHandler) TsFiles. Immutable.
    pub format: Option<Format>,
    /// Whichever is given, each region's rows come in their order of arrival, which satisfies all three.
    pub order_mode: Option<OrderMode>,
    /// true applies every filter to every row, and false is the looseRange all. It wins over looseRange.
    pub strict: Option<bool>,
    /// time, path, "time,path" or all. With time, a stored batch that overlaps the times is handed out
    /// whole; with path, it keeps all its columns.
    pub loose_range: Option<String>,
    /// Thins out the rows of each device.
    pub processor: Option<Processor>,
    /// How much is held for a slow group past the streams' own retention; by default 536870912 bytes,
    /// of any age. For incremental and live topics. Immutable.
    pub retention: Option<Retention>,
    /// What a poll does about a stream that its user may not read: skip (the default) passes the rows
    /// over and counts them in skippedRows, and report fails and leaves the progress as it is.
    pub if_no_privileges: Option<IfNoPrivileges>,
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

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IfNoPrivileges {
    Skip,
    Report,
}

fn not_incremental(condition: &str, what: &str) -> Rule {
    Rule::new(format!(
        "!has(self.mode) || !(self.mode in ['incremental', 'consensus']) || !({condition})"
    ))
    .message(&*format!("an incremental topic takes no {what}; use the mode live"))
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub enum Format {
    SubscriptionRecordHandler,
    SubscriptionTsFileHandler,
    TsFileHandler,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OrderMode {
    LeaderOnly,
    MultiWriter,
    PerWriter,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Processor {
    /// The rule by which rows are kept.
    pub name: ProcessorName,
    /// tumbling-time.interval-seconds; or compression-deviation, min-time-interval and
    /// max-time-interval, after "changing-value." or "sdt.". The values are strings.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub enum ProcessorName {
    #[serde(rename = "do-nothing-processor")]
    DoNothing,
    #[serde(rename = "tumbling-time-sampling-processor")]
    TumblingTime,
    #[serde(rename = "changing-value-sampling-processor")]
    ChangingValue,
    #[serde(rename = "sdt-sampling-processor")]
    SwingingDoor,
}

/// A field's value as SQL would give it.
fn as_text(value: Option<impl Serialize>) -> Option<String> {
    match json!(value?) {
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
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
    /// The rows that retention removed before the group had committed them.
    pub lost_rows: i64,
}

impl From<proto::SubscriptionFigures> for TopicSubscription {
    fn from(subscription: proto::SubscriptionFigures) -> Self {
        Self {
            id: subscription.id,
            consumer_group: subscription.group,
            consumer_count: signed(subscription.consumers.len()),
            consumers: capped(subscription.consumers),
            lag_rows: signed(subscription.lag_rows),
            lost_rows: signed(subscription.lost_rows),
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
        let Retention { bytes, ms } = spec.retention.unwrap_or_default();
        let fields = [
            ("database", spec.database),
            ("table", spec.table),
            ("column", spec.column),
            ("mode", as_text(spec.mode)),
            ("start-time", as_text(spec.start_time)),
            ("end-time", as_text(spec.end_time)),
            ("format", as_text(spec.format)),
            ("order-mode", as_text(spec.order_mode)),
            ("strict", as_text(spec.strict)),
            ("loose-range", spec.loose_range),
            ("processor", as_text(spec.processor.as_ref().map(|processor| processor.name))),
            ("retention.bytes", as_text(bytes)),
            ("retention.ms", as_text(ms)),
            ("if-no-privileges", as_text(spec.if_no_privileges)),
        ];
        let fields = fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
        let of_processor = spec.processor.into_iter().flat_map(|processor| processor.parameters);
        Declaration::Topic(proto::TopicDeclaration {
            name: spec.name.unwrap_or_else(|| self.name_any()),
            parameters: fields
                .chain(of_processor.map(|(key, value)| (format!("processor.{key}"), value)))
                .collect(),
        })
    }

    fn losses(figures: &TopicFigures) -> Vec<Loss> {
        let loss = |it: &TopicSubscription| Loss {
            reader: format!("subscription {}", it.id),
            rows: it.lost_rows,
        };
        figures.subscriptions.iter().map(loss).collect()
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
            subscriptions: capped_keeping_losses(topic.subscriptions, |it| it.lost_rows),
        })
    }
}
