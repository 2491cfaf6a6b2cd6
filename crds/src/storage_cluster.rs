//! The StorageCluster kind.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{LocalObjectReference, ResourceRequirements, Toleration},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{CustomResource, KubeSchema, core::Rule};
use runnel_model::limits;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    backup::{Backup, BackupFigures, RestoreFrom},
    deletion_policy::DeletionPolicy,
    external::External,
    pod::PodSettings,
    resource::impl_runnel_resource,
    status::Status,
    validation::{SECRET_PATTERN, immutable, immutable_if_set},
};

/// The CEL rule that `storage.size` never shrinks. It may return to the size that the claims have,
/// so that a user can undo an increase which the storage class has refused.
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
#[kube(validation = name_rule())]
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
#[kube(printcolumn(
    name = "Backup",
    type_ = "date",
    json_path = ".status.lastBackup.time",
    priority = 1
))]
#[kube(printcolumn(name = "Endpoint", type_ = "string", json_path = ".status.endpoint"))]
#[kube(printcolumn(name = "Version", type_ = "string", json_path = ".status.version"))]
#[x_kube(validation = Rule::new("!has(self.replicationFactor) || self.replicationFactor <= self.replicas")
    .message("replicationFactor cannot exceed replicas; lower it too"))]
#[serde(rename_all = "camelCase")]
pub struct StorageClusterSpec {
    /// The number of storage nodes. When it is lowered, the nodes to be removed are drained first.
    #[schemars(range(min = 1, max = limits::NODES))]
    #[serde(default = "default_replicas")]
    pub replicas: i32,
    /// The number of copies of each region. The default is the lesser of replicas and 3. Scaling down never
    /// lowers the default, so set this field to scale below the current number of copies.
    #[schemars(range(min = 1, max = limits::NODES))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replication_factor: Option<i32>,
    /// How long a node may be gone before its copies are made again on the others, like 30m. That
    /// needs more nodes than copies.
    #[schemars(length(max = 20), pattern(r"^([1-9][0-9]{0,3}[dhms])+$"))]
    #[serde(default = "default_replace_after")]
    pub replace_after: String,
    /// If true and all the volumes are empty, the nodes wait for `runnel restore` instead of starting an empty cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub await_restore: bool,
    /// If all the volumes are empty, the cluster is founded from this backup. It has no effect on a cluster that has data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore_from: Option<RestoreFrom>,
    /// Backups on a schedule. Each after the first uploads only what is new.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<Backup>,
    /// The number of regions. A region is a replicated log, and the partitions of all streams are spread over the regions. Immutable.
    #[schemars(range(min = 1, max = limits::REGIONS))]
    #[x_kube(validation = immutable("regions"))]
    #[serde(default = "default_regions")]
    pub regions: i32,
    /// The unit of a time that is given as a plain integer: ms, us or ns. Immutable.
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
    /// The listener for PostgreSQL clients.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub postgres: Option<Postgres>,
    /// The listener for devices that publish with MQTT.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mqtt: Option<Mqtt>,
    /// Serves the client ports outside Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external: Option<External>,
    /// Other namespaces whose resources may attach to this cluster. Unless they are confined, they are trusted with all its
    /// data. A User must always be in the cluster's own namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_namespaces: Vec<String>,
    /// Other namespaces whose resources may attach to this cluster, each with the only databases that they may touch.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub confined_namespaces: BTreeMap<String, Vec<String>>,
    /// Whether the volumes, the root password and the certificate authority are kept (Retain) or deleted (Delete) when this resource is deleted.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// The nodes' image. By default it is the operator's own image, so the nodes are upgraded with the operator.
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
    /// More settings of the storage nodes' pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodSettings>,
}

impl StorageClusterSpec {
    /// Checks what its schema cannot.
    pub fn check(&self) -> Result<(), String> {
        self.pod.iter().try_for_each(PodSettings::check)?;
        self.backup.iter().try_for_each(|backup| backup.folder.check())?;
        self.restore_from.iter().try_for_each(|restore| restore.folder.check())
    }

    /// Whether the nodes listen for Kafka clients.
    pub fn serves_kafka(&self) -> bool {
        self.kafka.as_ref().is_some_and(|kafka| kafka.enabled)
    }

    /// Whether the nodes listen for PostgreSQL clients.
    pub fn serves_postgres(&self) -> bool {
        self.postgres.as_ref().is_some_and(|postgres| postgres.enabled)
    }

    /// Whether the nodes listen for MQTT clients.
    pub fn serves_mqtt(&self) -> bool {
        self.mqtt.as_ref().is_some_and(|mqtt| mqtt.enabled)
    }
}

fn default_replicas() -> i32 {
    1
}

fn default_replace_after() -> String {
    "10m".into()
}

fn default_regions() -> i32 {
    8
}

/// The unit of a time that is given as a plain integer.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TimestampPrecision {
    #[default]
    Ms,
    Us,
    Ns,
}

/// A node's volume.
#[derive(Debug, Clone, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = immutable_if_set("className"))]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// The size of the volume, like 10Gi. Raising it expands the claims, if their class allows that.
    #[serde(default = "default_storage_size")]
    #[schemars(length(max = 20), pattern(r"^[0-9]+(\.[0-9]+)?([MGTP]i?)$"))]
    pub size: String,
    /// The storage class. By default it is the Kubernetes cluster's default. Immutable.
    #[schemars(length(max = 253))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class_name: Option<String>,
}

fn default_storage_size() -> String {
    "10Gi".into()
}

impl Default for Storage {
    fn default() -> Self {
        Self { size: default_storage_size(), class_name: None }
    }
}

/// A cluster's certificates.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret in this namespace with the certificate to show to clients: tls.crt, tls.key and optionally
    /// ca.crt, as cert-manager writes them. If a client asks for a host name that only the operator's
    /// certificate covers, it is shown that certificate instead.
    #[schemars(pattern(SECRET_PATTERN))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
    /// How long the certificates that the operator issues last, from 1m to 1095d. The default is
    /// 365d. They are renewed when a third of their lifetime is left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_lifetime: Option<String>,
    /// Set this to any new value to replace the cluster's certificate authority now. Clients keep working through the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renew_authority: Option<String>,
}

/// The listener for Kafka clients.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Kafka {
    /// If true, the nodes serve streams as Kafka topics on port 9092, with SASL/PLAIN over TLS.
    /// A change restarts the nodes one at a time.
    #[serde(default)]
    pub enabled: bool,
}

/// The listener for PostgreSQL clients.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Postgres {
    /// If true, the nodes run queries for psql, Grafana and PostgreSQL drivers on port 5432, with a password over TLS.
    /// A change restarts the nodes one at a time.
    #[serde(default)]
    pub enabled: bool,
}

/// The listener for devices that publish with MQTT.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Mqtt {
    /// If true, the nodes take messages of MQTT 3.1.1 and 5 on port 8883, with a password over TLS.
    /// A change restarts the nodes one at a time.
    #[serde(default)]
    pub enabled: bool,
}

/// The status of a StorageCluster.
pub type StorageClusterStatus = Status<ClusterFigures>;

/// The status fields that are specific to a StorageCluster.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterFigures {
    /// The number of pods. It stays above spec.replicas until the nodes to be removed have been drained.
    pub replicas: i32,
    /// The label selector of the pods, for the scale subresource.
    pub selector: String,
    /// The number of nodes that are serving.
    pub ready_replicas: i32,
    /// The address for clients inside Kubernetes.
    pub endpoint: String,
    /// The addresses of each port for clients outside Kubernetes, by the port's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub external: BTreeMap<String, String>,
    /// The image that every node runs. It changes once an upgrade is over, and all the nodes are ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The last backup that was stored at a URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_backup: Option<BackupFigures>,
    /// The number of regions that have two copies in one zone, because the nodes are in too few zones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regions_sharing_a_zone: Option<i32>,
    /// The version of Runnel that the nodes run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The compressed size of the stored rows. Each row counts once, however many copies it has, and tables are not counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_bytes: Option<i64>,
    /// The smallest size that any node's PersistentVolumeClaim requests.
    #[schemars(length(max = 40))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_size: Option<String>,
    /// The id that the cluster got when it first started. It changes only if every volume has been lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The number of copies that each region should have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replication_factor: Option<i32>,
    /// The number of regions that cannot be read or written, because most of their copies do not answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regions_unavailable: Option<i32>,
    /// The number of regions that are available, but have too few copies that are up to date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regions_under_replicated: Option<i32>,
    /// The number of regions whose copies are being moved or rebuilt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regions_moving: Option<i32>,
    /// When the nodes' certificate expires, or the certificate in spec.tls.secretName if that expires sooner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_expiry: Option<Time>,
    /// When the cluster's certificate authority expires. It is renewed when a third of its ten years is left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority_expiry: Option<Time>,
    /// Each storage node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeFigures>,
}

/// The state of one storage node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeFigures {
    /// The name of the node's pod.
    pub name: String,
    /// Ready, CatchingUp, Draining, Spare, Unreachable or NotJoined.
    pub state: String,
    /// The number of regions of which the node has, or is receiving, a copy.
    pub regions: i32,
    /// The number of regions that the node leads.
    pub leaders: i32,
    /// Whether the node leads the catalog, which also makes it the coordinator of consumer groups.
    pub coordinator: bool,
    /// The version of Runnel that the node runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// What is wrong with the node, if anything: its disk is nearly full, or its data is damaged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// When the node last finished reading all its data in search of damage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_scrub: Option<Time>,
}

impl_runnel_resource!(StorageCluster, ClusterFigures);

fn name_rule() -> Rule {
    // A label holds 63 characters, and each pod gets one with its StatefulSet's name and a suffix of 11.
    const MAX_CHARACTERS: usize = 52;
    Rule::new(format!("self.metadata.name.matches('^[a-z][a-z0-9-]{{0,{}}}$')", MAX_CHARACTERS - 1)).message(
        format!("metadata.name also names a Service and pods: start it with a letter, use no dots, and keep to {MAX_CHARACTERS} characters").as_str(),
    )
}
