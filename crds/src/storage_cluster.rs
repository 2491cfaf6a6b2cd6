use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{LocalObjectReference, ResourceRequirements, Toleration},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    DeletionPolicy, Status,
    attached::{SECRET_PATTERN, immutable, immutable_if_set},
    status::reported,
};

/// It may go back to what the claims have, or a size that their class has refused could never be undone.
const NEVER_SHRINKS: &str = "!quantity(self.spec.storage.size).isLessThan(quantity(oldSelf.spec.storage.size)) \
    || has(oldSelf.status) && has(oldSelf.status.storageSize) \
    && !quantity(self.spec.storage.size).isLessThan(quantity(oldSelf.status.storageSize))";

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
#[kube(validation = Rule::new(NEVER_SHRINKS).field_path(".spec.storage.size")
    .message("storage.size cannot be less than the volumes have; to shrink them, restore a backup into a new cluster"))]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.readyReplicas"))]
#[kube(printcolumn(
    name = "Unavailable",
    type_ = "integer",
    json_path = ".status.regionsUnavailable"
))]
#[kube(printcolumn(
    name = "Under-replicated",
    type_ = "integer",
    json_path = ".status.regionsUnderReplicated"
))]
#[kube(printcolumn(name = "Endpoint", type_ = "string", json_path = ".status.endpoint"))]
#[kube(printcolumn(name = "Version", type_ = "string", json_path = ".status.version"))]
#[x_kube(validation = Rule::new("!has(self.replicationFactor) || self.replicationFactor <= self.replicas")
    .message("replicationFactor cannot exceed replicas; lower it too"))]
#[serde(rename_all = "camelCase")]
pub struct StorageClusterSpec {
    /// The number of storage nodes. Those that go are drained first.
    #[schemars(range(min = 1, max = 100))]
    #[serde(default = "one")]
    pub replicas: i32,
    /// The copies of each region. By default it is the lesser of replicas and 3, but scaling down never lowers it unless it is set.
    #[schemars(range(min = 1, max = 100))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replication_factor: Option<i32>,
    /// If all the volumes are empty, wait for `runnel restore` instead of founding an empty cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub await_restore: bool,
    /// The number of ordered logs over which partitions are spread. Immutable.
    #[schemars(range(min = 1, max = 64))]
    #[x_kube(validation = immutable("regions"))]
    #[serde(default = "eight")]
    pub regions: i32,
    /// What a bare integer time means: ms, us or ns. Immutable.
    #[x_kube(validation = immutable("timestampPrecision"))]
    #[serde(default)]
    pub timestamp_precision: TimestampPrecision,
    /// Each node's volume.
    #[serde(default)]
    pub storage: Storage,
    /// The certificates. TLS is always on, and by default the operator issues and renews them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    /// The listener for Kafka clients.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kafka: Option<Kafka>,
    /// Other namespaces whose resources may attach to this cluster. They are trusted with all its data. Users cannot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_namespaces: Vec<String>,
    /// Whether the volumes, the root password and the authority are kept (Retain) or deleted (Delete) when this resource is deleted.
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

impl StorageClusterSpec {
    pub fn serves_kafka(&self) -> bool {
        self.kafka.as_ref().is_some_and(|kafka| kafka.enabled)
    }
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

#[derive(Debug, Clone, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = immutable_if_set("className"))]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// The size of the volume, like 10Gi. Raising it expands the claims, if their class allows that.
    #[serde(default = "ten_gibibytes")]
    #[schemars(length(max = 20), pattern(r"^[0-9]+(\.[0-9]+)?([MGTP]i?)$"))]
    pub size: String,
    /// The storage class. By default it is the Kubernetes cluster's default. Immutable.
    #[schemars(length(max = 253))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class_name: Option<String>,
}

fn ten_gibibytes() -> String {
    "10Gi".into()
}

impl Default for Storage {
    fn default() -> Self {
        Self { size: ten_gibibytes(), class_name: None }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret in this namespace with tls.crt, tls.key and perhaps ca.crt, as cert-manager makes.
    /// A client that asks for a name which it lacks is shown the operator's certificate, if that has the name.
    #[schemars(pattern(SECRET_PATTERN))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
    /// How long the certificates that the operator issues last, from 1m to 1095d. The default is
    /// 365d. They are renewed when a third is left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_lifetime: Option<String>,
    /// Any text. A new one has the cluster's authority replaced now, without breaking a client.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renew_authority: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Kafka {
    /// Serve `topic`, `kafka in` and `kafka out` streams on port 9092, with SASL/PLAIN over TLS. A change restarts the nodes in turn.
    #[serde(default)]
    pub enabled: bool,
}

pub type StorageClusterStatus = Status<ClusterFigures>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterFigures {
    /// The number of pods. It stays above spec.replicas until the nodes that go have been drained.
    pub replicas: i32,
    /// The pods' labels, for the scale subresource.
    pub selector: String,
    /// The number of nodes that are serving.
    pub ready_replicas: i32,
    /// The address for clients inside Kubernetes.
    pub endpoint: String,
    /// The version of Runnel that the nodes run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The size of the rows that are kept, once compressed. Copies and tables are not counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_bytes: Option<i64>,
    /// The size that the smallest of the nodes' claims asks for.
    #[schemars(length(max = 40))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_size: Option<String>,
    /// Given when the cluster is founded. It changes only if every volume has been lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The copies that each region should have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replication_factor: Option<i32>,
    /// The regions that cannot be read or written, since most of their copies do not answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regions_unavailable: Option<i32>,
    /// The regions that are available, but have too few copies that are up to date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regions_under_replicated: Option<i32>,
    /// The regions whose copies are being moved or rebuilt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regions_moving: Option<i32>,
    /// When the nodes' certificate ends, or that of spec.tls.secretName if it is sooner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_expiry: Option<Time>,
    /// When the cluster's authority ends. It is renewed when a third of its ten years is left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority_expiry: Option<Time>,
    /// Each storage node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeFigures>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeFigures {
    /// Its pod.
    pub name: String,
    /// Ready, CatchingUp, Draining, Spare, Unreachable or NotJoined.
    pub state: String,
    /// The regions of which it has, or is getting, a copy.
    pub regions: i32,
    /// The regions that it leads.
    pub leaders: i32,
    /// Whether it leads the catalog, and so keeps track of consumers.
    pub coordinator: bool,
    /// The version of Runnel that it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// A disk that is nearly full, or data that is damaged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

reported!(StorageCluster, ClusterFigures);
