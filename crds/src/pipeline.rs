//! The Pipeline kind.

use kube::{CustomResource, KubeSchema};
use runnel_model::limits;
use runnel_proto::{self as proto, declare_request::Declaration, resource_status::Figures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    attached::{Attached, ReaderRows},
    deletion_policy::DeletionPolicy,
    resource::impl_runnel_resource,
    status::{Status, capped, capped_keeping_losses, is_zero, max_listed, signed},
    stream::{Column, default_database},
    validation::{CLUSTER_PATTERN, immutable},
};

/// The pipeline's definitions.
#[derive(Debug, Clone, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "runnel.dev",
    version = "v1alpha1",
    kind = "Pipeline",
    namespaced,
    category = "runnel"
)]
#[kube(
    doc = "Streams and tables that are computed from other streams. Each input row is processed exactly once."
)]
#[kube(status = "PipelineStatus")]
#[kube(printcolumn(name = "Outputs", type_ = "integer", json_path = ".status.outputCount"))]
#[kube(printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lagRows"))]
#[kube(printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failedRows"))]
#[kube(printcolumn(name = "Corrected", type_ = "integer", json_path = ".status.correctedRows"))]
#[kube(printcolumn(name = "Dropped", type_ = "integer", json_path = ".status.droppedRows"))]
#[serde(rename_all = "camelCase")]
pub struct PipelineSpec {
    /// The StorageCluster to attach to, as name or namespace/name. Immutable.
    #[schemars(pattern(CLUSTER_PATTERN))]
    #[x_kube(validation = immutable("cluster"))]
    pub cluster: String,
    /// The database for names in the definition that do not state one.
    #[serde(default = "default_database")]
    #[schemars(length(min = 1, max = limits::NAME_BYTES))]
    pub database: String,
    /// One or more definitions in the pipeline language, in any order. For example: latest := weather -> (store table by origin keep = newest)
    #[schemars(length(min = 1, max = limits::STATEMENT_BYTES))]
    pub definition: String,
    /// If true, processing stops. It resumes from the same position when this is set back to false.
    #[serde(default)]
    pub paused: bool,
    /// Permits an incompatible edit of the definition. Set it to a new value in the same change as the edit.
    /// The affected outputs, and all outputs derived from them, are then dropped and recomputed from the
    /// rows that their inputs still retain. A derived output of another Pipeline needs a new value there too,
    /// which permits one such rebuild.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = limits::NAME_BYTES))]
    pub rebuild: Option<String>,
    /// If true, a rebuild may drop results of this Pipeline whose input rows are no longer retained. By
    /// default, such a rebuild is refused.
    #[serde(default)]
    pub discard_history: bool,
    /// Whether an output is kept (Retain) or deleted (Delete) when its definition is removed or this resource is deleted.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

/// The status of a Pipeline.
pub type PipelineStatus = Status<PipelineFigures>;

/// The status fields that are specific to a Pipeline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PipelineFigures {
    /// The input rows that are not yet processed, summed over all outputs.
    pub lag_rows: i64,
    /// The rows left out because of an error, summed over all outputs.
    pub failed_rows: i64,
    /// The rows that came too late to correct a result, summed over all outputs.
    #[serde(default)]
    pub late_rows: i64,
    /// The sum of failedRows and lateRows. These rows go to _rejected.
    #[serde(default)]
    pub dropped_rows: i64,
    /// The rows that came after the watermark and were still applied, summed over all outputs.
    #[serde(default)]
    pub corrected_rows: i64,
    /// The rows that tables with keep = newest passed over, summed over all outputs.
    #[serde(default)]
    pub stale_rows: i64,
    #[doc = concat!("The first ", max_listed!(), " outputs.")]
    pub outputs: Vec<Output>,
    /// The number of outputs.
    pub output_count: i64,
}

/// The stream or table that one definition produces.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    /// The output's name, with its database.
    pub name: String,
    /// How the output is stored: stream, table or unstored.
    pub kind: String,
    #[doc = concat!("The first ", max_listed!(), " columns.")]
    pub columns: Vec<Column>,
    /// The number of columns.
    pub column_count: i64,
    /// The rows read from the output's inputs.
    pub rows_in: i64,
    /// The rows produced. For a table, each change counts as a row.
    pub rows_out: i64,
    /// The input rows that are not yet processed.
    pub lag_rows: i64,
    /// The rows left out because they came too late to correct any window or join match that they belong to.
    pub late_rows: i64,
    /// The input rows that retention removed while the definition was stopped.
    pub lost_rows: i64,
    /// The rows left out because of an error, such as a division by zero.
    pub failed_rows: i64,
    /// The sum of failedRows and lateRows. These rows go to _rejected.
    #[serde(default)]
    #[schemars(skip_serializing_if = "is_zero")]
    pub dropped_rows: i64,
    /// The rows that came after the watermark had passed them, and were still applied.
    #[serde(default)]
    #[schemars(skip_serializing_if = "is_zero")]
    pub corrected_rows: i64,
    /// The rows that a table with keep = newest passed over, because it held a newer one.
    #[serde(default)]
    #[schemars(skip_serializing_if = "is_zero")]
    pub stale_rows: i64,
    /// The error of a row that failed recently.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
}

impl From<proto::OutputFigures> for Output {
    fn from(output: proto::OutputFigures) -> Self {
        Self {
            name: output.name,
            kind: output.kind,
            column_count: signed(output.columns.len()),
            columns: capped(output.columns),
            rows_in: signed(output.rows_in),
            rows_out: signed(output.rows_out),
            lag_rows: signed(output.lag_rows),
            late_rows: signed(output.late_rows),
            lost_rows: signed(output.lost_rows),
            failed_rows: signed(output.failed_rows),
            dropped_rows: signed(output.dropped_rows),
            corrected_rows: signed(output.corrected_rows),
            stale_rows: signed(output.stale_rows),
            last_error: output.last_error,
        }
    }
}

impl_runnel_resource!(Pipeline, PipelineFigures);

impl Attached for Pipeline {
    fn cluster(&self) -> &str {
        &self.spec.cluster
    }

    fn declaration(&self) -> Declaration {
        let PipelineSpec { database, definition, paused, rebuild, deletion_policy, .. } =
            self.spec.clone();
        let delete_removed = deletion_policy == DeletionPolicy::Delete;
        Declaration::Pipeline(proto::PipelineDeclaration {
            database,
            definition,
            paused,
            delete_removed,
            rebuild: rebuild.unwrap_or_default(),
            discard_history: self.spec.discard_history,
        })
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy
    }

    fn lost_rows(figures: &PipelineFigures) -> Vec<ReaderRows> {
        let loss = |output: &Output| ReaderRows {
            reader: format!("output {}", output.name),
            rows: output.lost_rows,
        };
        figures.outputs.iter().map(loss).collect()
    }

    fn dropped_rows(figures: &PipelineFigures) -> Vec<ReaderRows> {
        let dropped = |output: &Output| ReaderRows {
            reader: format!("output {}", output.name),
            // A status that 0.1.0 wrote has these two, and not their sum.
            rows: output.late_rows.saturating_add(output.failed_rows),
        };
        figures.outputs.iter().map(dropped).collect()
    }

    fn figures(reported: Figures) -> Option<PipelineFigures> {
        let Figures::Pipeline(proto::PipelineFigures { outputs }) = reported else { return None };
        let total =
            |of: fn(&proto::OutputFigures) -> u64| signed(outputs.iter().map(of).sum::<u64>());
        Some(PipelineFigures {
            lag_rows: total(|output| output.lag_rows),
            failed_rows: total(|output| output.failed_rows),
            late_rows: total(|output| output.late_rows),
            dropped_rows: total(|output| output.dropped_rows),
            corrected_rows: total(|output| output.corrected_rows),
            stale_rows: total(|output| output.stale_rows),
            output_count: signed(outputs.len()),
            outputs: capped_keeping_losses(outputs, |output| {
                output.lost_rows + output.dropped_rows
            }),
        })
    }
}
