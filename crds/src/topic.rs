//! The Topic kind.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema, ResourceExt, core::Rule};
use runnel_model::limits;
use runnel_proto::{self as proto, declare_request::Declaration, resource_status::Figures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    attached::{Attached, ReaderRows},
    consumer_group::total_lag,
    deletion_policy::DeletionPolicy,
    resource::impl_runnel_resource,
    retention::Retention,
    status::{Status, capped, capped_keeping_losses, max_listed, signed},
    time_bound::TimeBound,
    validation::{CLUSTER_PATTERN, immutable, immutable_if_set},
};

/// Which rows the topic delivers. Filters can be edited, and an edit applies to rows that are not yet delivered.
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
    /// The StorageCluster to attach to, as name or namespace/name. Immutable.
    #[schemars(pattern(CLUSTER_PATTERN))]
    #[x_kube(validation = immutable("cluster"))]
    pub cluster: String,
    /// The topic's name inside the cluster. The default is metadata.name. Immutable.
    #[schemars(length(min = 1, max = limits::NAME_BYTES))]
    pub name: Option<String>,
    /// A regex that selects databases. It must match the whole name, and ignores case. By default, all are selected.
    pub database: Option<String>,
    /// A regex that selects tables. It must match the whole name, and ignores case. By default, all are selected. _rejected is selected only by its name.
    pub table: Option<String>,
    /// A regex that selects columns. It must match the whole name, and ignores case. event_time and the tags are always delivered.
    pub column: Option<String>,
    /// An expression that selects rows, like site = "north". It may use columns that the topic does not deliver.
    #[schemars(length(max = limits::STATEMENT_BYTES))]
    pub filter: Option<String>,
    /// snapshot (the default) delivers the rows that are stored when a group first subscribes. incremental
    /// (or consensus) delivers the rows that arrive after that. live (or initial) delivers both. Immutable.
    // Adding or removing the field may only spell out the default, so the node checks those two cases.
    #[x_kube(validation = immutable("mode"))]
    pub mode: Option<Mode>,
    /// The earliest event time to deliver: a time, a date, an integer in the cluster's timestampPrecision,
    /// or "now". With "now", the default mode is live.
    pub start_time: Option<TimeBound>,
    /// The latest event time to deliver, in the same forms as startTime. A date without a time means midnight UTC at its start.
    pub end_time: Option<TimeBound>,
    /// SubscriptionRecordHandler (the default) delivers rows, and SubscriptionTsFileHandler (or
    /// TsFileHandler) delivers TsFiles. Immutable.
    pub format: Option<Format>,
    /// The value makes no difference: each region's rows are always delivered in their order of arrival, which satisfies all three modes.
    pub order_mode: Option<OrderMode>,
    /// If true, every filter applies to every row. false means the same as looseRange: all. This field overrides looseRange.
    pub strict: Option<bool>,
    /// Which filters may be applied loosely: time, path, "time,path" or all. With time, a stored batch that
    /// overlaps the time range is delivered whole. With path, a batch keeps all its columns.
    pub loose_range: Option<String>,
    /// Downsamples the rows of each device.
    pub processor: Option<Processor>,
    /// How much is kept for a slow group after the streams' own retention would have removed it. The default
    /// is 536870912 bytes, of any age. Only for incremental and live topics. Immutable.
    pub retention: Option<Retention>,
    /// What a poll does about a stream that its user may not read: skip (the default) skips the rows
    /// and counts them in skippedRows; after a grant, those that the stream still keeps are delivered.
    /// report fails the poll and leaves the group's progress as it is.
    pub if_no_privileges: Option<IfNoPrivileges>,
    /// What happens to the groups' progress when this resource is deleted. Retain keeps it for a later Topic
    /// of the same name and mode, and Delete clears it. Neither removes a stream's rows.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

/// Whether a topic delivers stored rows, new rows or both.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Snapshot,
    Incremental,
    Live,
    Consensus,
    Initial,
}

/// What a poll does about a stream that its user may not read.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IfNoPrivileges {
    Skip,
    Report,
}

/// A rule that rejects an incremental topic for which the CEL expression `condition` holds.
fn not_incremental(condition: &str, what: &str) -> Rule {
    Rule::new(format!(
        "!has(self.mode) || !(self.mode in ['incremental', 'consensus']) || !({condition})"
    ))
    .message(&*format!("an incremental topic takes no {what}; use the mode live"))
}

/// Whether a topic delivers rows or TsFiles.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub enum Format {
    SubscriptionRecordHandler,
    SubscriptionTsFileHandler,
    TsFileHandler,
}

/// The order in which a topic must deliver rows.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OrderMode {
    LeaderOnly,
    MultiWriter,
    PerWriter,
}

/// How a topic downsamples rows.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Processor {
    /// The algorithm that decides which rows are kept.
    pub name: ProcessorName,
    /// The processor's settings, with strings as values. The tumbling processor takes
    /// tumbling-time.interval-seconds. The other two take compression-deviation, min-time-interval and
    /// max-time-interval, each with the prefix "changing-value." or "sdt.".
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
}

/// A downsampling algorithm.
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

/// Formats a field's value as it would be written in `CREATE TOPIC ... WITH`.
fn as_text(value: Option<impl Serialize>) -> Option<String> {
    match json!(value?) {
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

/// The status of a Topic.
pub type TopicStatus = Status<TopicFigures>;

/// The status fields that are specific to a Topic.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicFigures {
    /// The mode in effect: snapshot, incremental or live.
    pub mode: String,
    /// The number of streams and tables that the topic covers.
    pub matched_streams: i64,
    #[doc = concat!("The first ", max_listed!(), " of the streams and tables that the topic covers.")]
    pub streams: Vec<String>,
    /// The SQL statement that would create the same topic.
    pub create_statement: String,
    /// The number of groups that have progress on the topic, with or without a ConsumerGroup resource.
    pub groups: i64,
    /// The sum of lagRows over all those groups.
    pub lag_rows: i64,
    #[doc = concat!("The first ", max_listed!(), " of those groups.")]
    pub subscriptions: Vec<TopicSubscription>,
}

/// The progress of one group on the topic.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicSubscription {
    /// The subscription's id, as SQL shows it.
    pub id: String,
    /// The group's name.
    pub consumer_group: String,
    #[doc = concat!("The first ", max_listed!(), " of the group's consumers on this topic.")]
    pub consumers: Vec<String>,
    /// The number of the group's consumers on this topic.
    pub consumer_count: i64,
    /// The rows that the group has not yet committed or skipped.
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

impl_runnel_resource!(Topic, TopicFigures);

impl Attached for Topic {
    fn cluster(&self) -> &str {
        &self.spec.cluster
    }

    fn declaration(&self) -> Declaration {
        let spec = self.spec.clone();
        let (bytes, ms) = spec.retention.unwrap_or_default().limits();
        let fields = [
            ("database", spec.database),
            ("table", spec.table),
            ("column", spec.column),
            ("filter", spec.filter),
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
        let processor_parameters =
            spec.processor.into_iter().flat_map(|processor| processor.parameters);
        Declaration::Topic(proto::TopicDeclaration {
            name: spec.name.unwrap_or_else(|| self.name_any()),
            parameters: fields
                .chain(processor_parameters.map(|(key, value)| (format!("processor.{key}"), value)))
                .collect(),
        })
    }

    fn lost_rows(figures: &TopicFigures) -> Vec<ReaderRows> {
        let loss = |subscription: &TopicSubscription| ReaderRows {
            reader: format!("subscription {}", subscription.id),
            rows: subscription.lost_rows,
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
            subscriptions: capped_keeping_losses(topic.subscriptions, |subscription| {
                subscription.lost_rows
            }),
        })
    }
}
