//! The Stream kind.

use kube::{CustomResource, KubeSchema, core::ObjectMeta};
use runnel_model::limits;
use runnel_proto::{self as proto, declare_request::Declaration, resource_status::Figures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    attached::Attached,
    deletion_policy::DeletionPolicy,
    resource::impl_runnel_resource,
    retention::Retention,
    status::{Status, capped, max_listed, signed},
    validation::{CLUSTER_PATTERN, immutable},
};

/// The stream's name, partitions, columns and retention.
#[derive(Debug, Clone, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "runnel.dev",
    version = "v1alpha1",
    kind = "Stream",
    namespaced,
    category = "runnel"
)]
#[kube(
    doc = "A partitioned log of typed rows. Writing to a new name also creates a stream. Declare a Stream to choose its columns, partitions or retention."
)]
#[kube(status = "StreamStatus")]
#[kube(printcolumn(name = "Database", type_ = "string", json_path = ".spec.database"))]
#[kube(printcolumn(name = "Table", type_ = "string", json_path = ".spec.table"))]
#[kube(printcolumn(name = "Partitions", type_ = "integer", json_path = ".spec.partitions"))]
#[kube(printcolumn(name = "Rows", type_ = "integer", json_path = ".status.rows"))]
#[serde(rename_all = "camelCase")]
pub struct StreamSpec {
    /// The StorageCluster to attach to, as name or namespace/name. Immutable.
    #[schemars(pattern(CLUSTER_PATTERN))]
    #[x_kube(validation = immutable("cluster"))]
    pub cluster: String,
    /// The database part of the stream's name, database.table. Immutable.
    #[serde(default = "default_database")]
    #[schemars(length(min = 1, max = limits::NAME_BYTES))]
    #[x_kube(validation = immutable("database"))]
    pub database: String,
    /// The table part of the stream's name, database.table. Immutable.
    #[schemars(length(min = 1, max = limits::NAME_BYTES))]
    #[x_kube(validation = immutable("table"))]
    pub table: String,
    /// The number of partitions. The values of a row's tag columns determine its partition. It can be raised, but not lowered.
    #[serde(default = "default_partitions")]
    #[schemars(with = "i32", range(min = 1, max = limits::PARTITIONS))]
    #[x_kube(validation = Rule::new("self >= oldSelf").message("partitions can be raised, but not lowered"))]
    pub partitions: u32,
    /// The stream's columns, apart from event_time, which every stream has. Columns can be added, and a
    /// numeric type can be widened, as from int64 to double, if every stored value converts exactly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::COLUMNS - 1))]
    pub columns: Vec<Column>,
    /// Whether a write may add columns.
    #[serde(default = "default_allow_new_columns")]
    pub allow_new_columns: bool,
    /// When rows expire. A row expires at whichever limit it reaches first, and raising a limit does not
    /// bring it back. By default, all rows are kept.
    pub retention: Option<Retention>,
    /// How the stream's watermark advances. The watermark closes the windows and joins that read this stream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Watermark>,
    /// How to parse the files, HTTP bodies and messages that are written to this stream. A write's own flags or
    /// parameters override these settings, and anything left unset is inferred from the input. An edit
    /// applies only to later writes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Input>,
    /// Whether the rows are kept (Retain) or deleted (Delete) when this resource is deleted.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

const DURATION_PATTERN: &str = "^([0-9]+(ms|s|m|h|d))+$";

/// How a stream's watermark advances.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Watermark {
    /// How far a partition's rows may be out of order, like 500ms or 2h. The default is 1s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION_PATTERN))]
    pub lateness: Option<String>,
    /// After this long without rows, a partition no longer holds the watermark back. The default is 1m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION_PATTERN))]
    pub idle_timeout: Option<String>,
    /// If true, the watermark advances with the wall clock while all partitions are idle, which closes the last window.
    /// The default is true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advance_when_idle: Option<bool>,
}

/// How to parse what is written to a stream.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    /// The column that holds each row's time, or several columns to combine, like "date,clock". With "none", rows
    /// get the time of their arrival.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_column: Option<String>,
    /// How the times are written: s, ms, us or ns for a number since 1970, or a strftime pattern like
    /// "%d/%m/%Y %H:%M".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_format: Option<String>,
    /// The zone of times that state no offset, like Europe/Berlin or "+02:00".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// Values that stand for null, like "n/a" or "-999". Put numbers in quotes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::NULL_WORDS))]
    pub null_words: Vec<String>,
    /// The decimal separator: "." or ",".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[.,]$"))]
    pub decimal: Option<String>,
    /// The dotted path of the array that holds the rows of a JSON document, like data.readings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records: Option<String>,
    /// Columns to leave out, each by its name or its dotted path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::COLUMNS))]
    pub drop: Vec<String>,
    /// What a write does with a row that cannot be stored. With refuse, the default, the write fails. With set-aside,
    /// the row goes to the database's stream _rejected, and the other rows are stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^(refuse|set-aside)$"))]
    pub bad_rows: Option<String>,
    /// The MQTT topics whose messages go to this stream, like plant/{site}/{device}/telemetry. A level in braces matches any
    /// level, and becomes a tag. A + matches any level, and is not kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = limits::NAME_BYTES))]
    pub mqtt_topic: Option<String>,
}

impl From<Input> for proto::InputSettings {
    fn from(input: Input) -> Self {
        Self {
            time_column: input.time_column.unwrap_or_default(),
            time_format: input.time_format.unwrap_or_default(),
            time_zone: input.time_zone.unwrap_or_default(),
            null_words: input.null_words,
            decimal: input.decimal.unwrap_or_default(),
            records: input.records.unwrap_or_default(),
            drop: input.drop,
            bad_rows: input.bad_rows.unwrap_or_default(),
            mqtt_topic: input.mqtt_topic.unwrap_or_default(),
        }
    }
}

pub(crate) fn default_database() -> String {
    "default".into()
}

fn default_partitions() -> u32 {
    1
}

fn default_allow_new_columns() -> bool {
    true
}

/// A column of a stream or a table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Column {
    /// The column's name. Case is ignored.
    #[schemars(length(min = 1, max = limits::NAME_BYTES))]
    pub name: String,
    /// The column's type: boolean, int32, int64, float (or float32), double (or float64), string (or text), blob, timestamp, date or decimal(p,s).
    pub r#type: String,
    /// The column's role: tag, attribute or field (the default). Tags identify a device. Tags and attributes are strings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
}

impl From<proto::Column> for Column {
    fn from(proto::Column { name, r#type, category }: proto::Column) -> Self {
        Self { name, r#type, category: Some(category) }
    }
}

impl From<Column> for proto::Column {
    fn from(Column { name, r#type, category }: Column) -> Self {
        Self { name, r#type, category: category.unwrap_or_default() }
    }
}

/// The status of a Stream.
pub type StreamStatus = Status<StreamFigures>;

/// The status fields that are specific to a Stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StreamFigures {
    /// The number of rows that have not expired.
    pub rows: i64,
    /// The size in bytes of the rows that have not expired, as they were written.
    pub bytes: i64,
    /// The size in bytes of the expired rows that are still stored, because a reader has not finished them.
    #[serde(default)]
    pub held_bytes: i64,
    #[doc = concat!("The first ", max_listed!(), " columns, including those that writes have added.")]
    pub columns: Vec<Column>,
    /// The number of columns.
    pub column_count: i64,
}

impl_runnel_resource!(Stream, StreamFigures, const NEEDS_FIELD_MANAGERS: bool = true;);

/// Whether `advanceWhenIdle` is in the stored object only because the CRD of 0.1.0 defaulted it.
///
/// After a server-side apply, a default has no field manager. After a client-side apply it has one,
/// but is missing from the last applied configuration. Other tools leave no such trace.
fn is_defaulted(metadata: &ObjectMeta) -> bool {
    const CLIENT_SIDE_APPLY: &str = "kubectl-client-side-apply";
    const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    let managers_of = |pointer: &'static str| {
        let entries = metadata.managed_fields.iter().flatten();
        entries.filter(move |entry| {
            entry.fields_v1.as_ref().is_some_and(|fields| fields.0.pointer(pointer).is_some())
        })
    };
    let last_applied = metadata.annotations.as_ref().and_then(|all| all.get(LAST_APPLIED));
    let last_applied = last_applied.and_then(|text| serde_json::from_str::<Value>(text).ok());
    let was_left_out = last_applied
        .is_some_and(|applied| applied.pointer("/spec/watermark/advanceWhenIdle").is_none());
    managers_of("/f:spec/f:watermark").next().is_some()
        && managers_of("/f:spec/f:watermark/f:advanceWhenIdle")
            .all(|entry| was_left_out && entry.manager.as_deref() == Some(CLIENT_SIDE_APPLY))
}

impl Attached for Stream {
    fn cluster(&self) -> &str {
        &self.spec.cluster
    }

    fn declaration(&self) -> Declaration {
        let StreamSpec { database, table, partitions, columns, allow_new_columns, input, .. } =
            self.spec.clone();
        let (retention_bytes, retention_ms) = self.spec.retention.unwrap_or_default().limits();
        let watermark = self.spec.watermark.clone().unwrap_or_default();
        let columns = columns.into_iter().map(Into::into).collect();
        Declaration::Stream(proto::StreamDeclaration {
            database,
            table,
            partitions,
            columns,
            allow_new_columns,
            retention_bytes,
            retention_ms,
            watermark_lateness: watermark.lateness.unwrap_or_default(),
            watermark_idle_timeout: watermark.idle_timeout.unwrap_or_default(),
            watermark_advance_when_idle: watermark
                .advance_when_idle
                .filter(|_| !is_defaulted(&self.metadata)),
            input: input.map(Into::into),
        })
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy
    }

    fn figures(reported: Figures) -> Option<StreamFigures> {
        let Figures::Stream(stream) = reported else { return None };
        Some(StreamFigures {
            rows: signed(stream.rows),
            bytes: signed(stream.bytes),
            held_bytes: signed(stream.held_bytes),
            column_count: signed(stream.columns.len()),
            columns: capped(stream.columns),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What is declared for a stored object that says `advanceWhenIdle: false`.
    fn declared(metadata: Value) -> Option<bool> {
        let spec =
            json!({ "cluster": "c", "table": "t", "watermark": { "advanceWhenIdle": false } });
        let stream: Stream =
            serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap();
        let Declaration::Stream(declaration) = stream.declaration() else { unreachable!() };
        declaration.watermark_advance_when_idle
    }

    fn managed(manager: &str, field: &str, last_applied: Value) -> Value {
        let applied = json!({ "spec": { "watermark": last_applied } }).to_string();
        json!({
            "managedFields": [{ "manager": manager, "fieldsV1": { "f:spec": { "f:watermark": { field: {} } } } }],
            "annotations": { "kubectl.kubernetes.io/last-applied-configuration": applied },
        })
    }

    #[test]
    fn the_old_default_of_advance_when_idle_is_dropped_where_it_can_be_told_from_a_choice() {
        let field = "f:advanceWhenIdle";
        let client_side = "kubectl-client-side-apply";
        assert_eq!(declared(managed("kustomize-controller", "f:lateness", json!({}))), None);
        assert_eq!(declared(managed(client_side, field, json!({}))), None);

        let chosen = json!({ "advanceWhenIdle": false });
        assert_eq!(declared(managed(client_side, field, chosen)), Some(false));
        assert_eq!(declared(managed("kubectl-patch", field, json!({}))), Some(false));
        assert_eq!(declared(json!({ "name": "from-a-file" })), Some(false));
    }
}
