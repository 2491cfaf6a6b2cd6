use kube::{CustomResource, KubeSchema};
use runnel_proto::{self as proto, declare_request::Declaration, resource_status::Figures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Attached, Column, DeletionPolicy, Loss, Status,
    attached::{CLUSTER_PATTERN, immutable},
    status::{capped, capped_keeping_losses, reported, signed},
    stream::default_database,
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
#[kube(doc = "Streams and tables that are derived from other streams, exactly once.")]
#[kube(status = "PipelineStatus")]
#[kube(printcolumn(name = "Outputs", type_ = "integer", json_path = ".status.outputCount"))]
#[kube(printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lagRows"))]
#[kube(printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failedRows"))]
#[serde(rename_all = "camelCase")]
pub struct PipelineSpec {
    /// The StorageCluster: its name, or namespace/name. Immutable.
    #[schemars(pattern(CLUSTER_PATTERN))]
    #[x_kube(validation = immutable("cluster"))]
    pub cluster: String,
    /// The database of the names that have none.
    #[serde(default = "default_database")]
    #[schemars(length(min = 1, max = 255))]
    pub database: String,
    /// Definitions in any order, like: latest := weather -> (store table by origin)
    #[schemars(length(min = 1, max = 1_048_576))]
    pub definition: String,
    /// Stops the definitions. They go on from where they stopped.
    #[serde(default)]
    pub paused: bool,
    /// A new value permits the edits that come with it to drop the outputs they affect, and those of all
    /// definitions below them, and to compute them again from what their parents retain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255))]
    pub rebuild: Option<String>,
    /// Whether an output is kept (Retain) or deleted (Delete) when its definition or this resource goes.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

pub type PipelineStatus = Status<PipelineFigures>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PipelineFigures {
    /// The rows that the definitions have still to process.
    pub lag_rows: i64,
    /// The rows that failed, in all definitions.
    pub failed_rows: i64,
    /// The first 50 outputs.
    pub outputs: Vec<Output>,
    /// The number of outputs.
    pub output_count: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    /// The output's name, with its database.
    pub name: String,
    /// stream, table or unstored.
    pub kind: String,
    /// The first 50 columns.
    pub columns: Vec<Column>,
    /// The number of columns.
    pub column_count: i64,
    /// The rows read from its parents.
    pub rows_in: i64,
    /// The rows produced. For a table, these are its changes.
    pub rows_out: i64,
    /// The rows still to be processed.
    pub lag_rows: i64,
    /// The rows left out because the watermark had passed all their windows, or all their matches.
    pub late_rows: i64,
    /// The rows that the parent's retention took while the definition was stopped.
    pub lost_rows: i64,
    /// The rows left out because of an error, such as a division by zero.
    pub failed_rows: i64,
    /// The error of one of the last rows that failed.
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
            last_error: output.last_error,
        }
    }
}

reported!(Pipeline, PipelineFigures);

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
        })
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy
    }

    fn losses(figures: &PipelineFigures) -> Vec<Loss> {
        let loss = |it: &Output| Loss { reader: format!("output {}", it.name), rows: it.lost_rows };
        figures.outputs.iter().map(loss).collect()
    }

    fn figures(reported: Figures) -> Option<PipelineFigures> {
        let Figures::Pipeline(proto::PipelineFigures { outputs }) = reported else { return None };
        Some(PipelineFigures {
            lag_rows: signed(outputs.iter().map(|output| output.lag_rows).sum::<u64>()),
            failed_rows: signed(outputs.iter().map(|output| output.failed_rows).sum::<u64>()),
            output_count: signed(outputs.len()),
            outputs: capped_keeping_losses(outputs, |it| it.lost_rows),
        })
    }
}
