use kube::{CustomResource, KubeSchema};
use runnel_model::limits;
use runnel_proto::{self as proto, declare_request::Declaration, resource_status::Figures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Attached, DeletionPolicy, Retention, Status,
    attached::{CLUSTER_PATTERN, immutable},
    status::{capped, reported, signed},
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
    doc = "A partitioned log of typed rows. A first write makes one too; declare it to fix its columns, partitions or retention."
)]
#[kube(status = "StreamStatus")]
#[kube(printcolumn(name = "Database", type_ = "string", json_path = ".spec.database"))]
#[kube(printcolumn(name = "Table", type_ = "string", json_path = ".spec.table"))]
#[kube(printcolumn(name = "Partitions", type_ = "integer", json_path = ".spec.partitions"))]
#[kube(printcolumn(name = "Rows", type_ = "integer", json_path = ".status.rows"))]
#[serde(rename_all = "camelCase")]
pub struct StreamSpec {
    /// The StorageCluster: its name, or namespace/name. Immutable.
    #[schemars(pattern(CLUSTER_PATTERN))]
    #[x_kube(validation = immutable("cluster"))]
    pub cluster: String,
    /// The first half of the stream's name. Immutable.
    #[serde(default = "default_database")]
    #[schemars(length(min = 1, max = 255))]
    #[x_kube(validation = immutable("database"))]
    pub database: String,
    /// The second half of the stream's name. Immutable.
    #[schemars(length(min = 1, max = 255))]
    #[x_kube(validation = immutable("table"))]
    pub table: String,
    /// The number of partitions. A row's tags pick its partition. Immutable.
    #[serde(default = "one")]
    #[schemars(with = "i32", range(min = 1, max = 1024))]
    #[x_kube(validation = immutable("partitions"))]
    pub partitions: u32,
    /// Columns may be added, but not changed. Every stream also has event_time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1999))]
    pub columns: Vec<Column>,
    /// Whether a write may add columns.
    #[serde(default = "yes")]
    pub allow_new_columns: bool,
    /// Rows expire at whichever limit they reach first, and raising one brings none back. By default
    /// all are kept.
    pub retention: Option<Retention>,
    /// How the rows' event times close the windows and joins that read this stream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Watermark>,
    /// How files and HTTP bodies that are written to this stream are read. A write's own flags or
    /// parameters override these, and what neither sets is found from the input. An edit applies to
    /// later writes only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Input>,
    /// Whether the rows are kept (Retain) or deleted (Delete) when this resource is deleted.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

const DURATION_PATTERN: &str = "^([0-9]+(ms|s|m|h|d))+$";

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
    /// Once all partitions are idle, the watermark moves on with the wall clock, and so closes the last window.
    #[serde(default)]
    pub advance_when_idle: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    /// The column that holds each row's time, or several to join, like "date,clock". With "none", rows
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
    /// The mark before a number's fraction: "." or ",".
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
        }
    }
}

pub(crate) fn default_database() -> String {
    "default".into()
}

fn one() -> u32 {
    1
}

fn yes() -> bool {
    true
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Column {
    /// The column's name. Case is ignored.
    #[schemars(length(min = 1, max = 255))]
    pub name: String,
    /// boolean, int32, int64, float, double, string (or text), blob, timestamp, date or decimal(p,s).
    pub r#type: String,
    /// tag, attribute or field, the default. Tags identify a device. Tags and attributes are strings.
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

pub type StreamStatus = Status<StreamFigures>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StreamFigures {
    /// The number of rows that have not expired.
    pub rows: i64,
    /// The size of those rows, as they were written.
    pub bytes: i64,
    /// The first 50 columns, with those that writes have added.
    pub columns: Vec<Column>,
    /// The number of columns.
    pub column_count: i64,
}

reported!(Stream, StreamFigures);

impl Attached for Stream {
    fn cluster(&self) -> &str {
        &self.spec.cluster
    }

    fn declaration(&self) -> Declaration {
        let StreamSpec { database, table, partitions, columns, allow_new_columns, input, .. } =
            self.spec.clone();
        let Retention { bytes: retention_bytes, ms: retention_ms } =
            self.spec.retention.unwrap_or_default();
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
            watermark_advance_when_idle: watermark.advance_when_idle,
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
            column_count: signed(stream.columns.len()),
            columns: capped(stream.columns),
        })
    }
}
