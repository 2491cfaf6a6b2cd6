use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{LocalObjectReference, ResourceRequirements, Toleration};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DeletionPolicy, Status, attached::immutable, status::reported};

/// The storage nodes, and the volumes that hold their data.
#[derive(Debug, Clone, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "runnel.dev",
    version = "v1alpha1",
    kind = "StorageCluster",
    namespaced,
    category = "runnel"
)]
#[kube(doc = "Storage nodes that keep streams, tables and the progress of consumer groups.")]
#[kube(status = "StorageClusterStatus")]
#[kube(validation = Rule::new("self.metadata.name.matches('^[a-z][a-z0-9-]{0,51}$')")
    .message("metadata.name also names a Service and pods: start it with a letter, use no dots, and keep to 52 characters"))]
#[kube(printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.readyReplicas"))]
#[kube(printcolumn(name = "Endpoint", type_ = "string", json_path = ".status.endpoint"))]
#[kube(printcolumn(name = "Version", type_ = "string", json_path = ".status.version"))]
#[serde(rename_all = "camelCase")]
pub struct StorageClusterSpec {
    /// The number of storage nodes. This version runs exactly one.
    #[x_kube(validation = Rule::new("self == 1").message("this version does not replicate, so replicas must be 1"))]
    #[serde(default = "one")]
    pub replicas: i32,
    /// The number of ordered logs over which partitions are spread. Immutable.
    #[schemars(range(min = 1, max = 64))]
    #[x_kube(validation = immutable("regions"))]
    #[serde(default = "eight")]
    pub regions: i32,
    /// What a bare integer time means: ms, us or ns. Immutable.
    #[x_kube(validation = immutable("timestampPrecision"))]
    #[serde(default)]
    pub timestamp_precision: TimestampPrecision,
    /// Each node's volume, as it is first claimed. Immutable: to grow one, edit its claim.
    #[x_kube(validation = Rule::new("self == oldSelf").message("storage cannot change; to grow a volume, edit its PersistentVolumeClaim"))]
    #[serde(default)]
    pub storage: Storage,
    /// Other namespaces whose resources may attach to this cluster. They are trusted with all its data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_namespaces: Vec<String>,
    /// Whether the volumes are kept (Retain) or deleted (Delete) when this resource is deleted.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// The nodes' image. By default it is the operator's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Secrets in this namespace with which to pull the image.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// Each node's resources. By default it requests 100m of CPU and 384Mi of memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,
    /// Labels that a Kubernetes node must have to run a storage node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// The taints that the storage nodes tolerate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// The priority class of the storage nodes' pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
}

fn one() -> i32 {
    1
}

fn eight() -> i32 {
    8
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TimestampPrecision {
    #[default]
    Ms,
    Us,
    Ns,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Storage {
    /// The size of the volume, like 10Gi.
    #[schemars(pattern(r"^[0-9]+(\.[0-9]+)?([MGTP]i?)$"))]
    pub size: String,
    /// The storage class. By default it is the Kubernetes cluster's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class_name: Option<String>,
}

impl Default for Storage {
    fn default() -> Self {
        Self { size: "10Gi".into(), class_name: None }
    }
}

pub type StorageClusterStatus = Status<ClusterFigures>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterFigures {
    /// The number of nodes that are serving.
    pub ready_replicas: i32,
    /// The address for clients inside Kubernetes.
    pub endpoint: String,
    /// The version of Runnel that the nodes run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The size of the rows that are kept, as they were written. Tables are not counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_bytes: Option<i64>,
}

reported!(StorageCluster, ClusterFigures);
