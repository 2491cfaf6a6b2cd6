//! The Sink kind.

use std::{collections::BTreeMap, time::Duration};

use itertools::Itertools;
use k8s_openapi::api::core::v1::ResourceRequirements;
use kube::{CustomResource, KubeSchema, ResourceExt};
use runnel_model::{limits, time::parse_duration};
use runnel_proto::{GroupDeclaration, declare_request::Declaration, resource_status::Figures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    attached::{Attached, ReaderRows},
    connector::{Connector, ConnectorFigures, Workload, check_url, not_one_of, one_of},
    consumer_group::Reset,
    deletion_policy::DeletionPolicy,
    kafka_brokers::with_kafka_brokers,
    pod::PodSettings,
    resource::impl_runnel_resource,
    status::Status,
    validation::{CLUSTER_PATTERN, SECRET_PATTERN, child_name_rule, immutable, volume_claim_rule},
};

const TARGETS: [&str; 5] = ["postgres", "mysql", "objectStore", "kafka", "http"];
const LONGEST_ROLL: Duration = Duration::from_hours(24);

/// The topic to deliver, and where to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "runnel.dev",
    version = "v1alpha1",
    kind = "Sink",
    namespaced,
    category = "runnel",
    derive = "PartialEq"
)]
#[kube(
    doc = "Delivers a topic's rows to another system. Its progress is that of the group `sink-<name>`, and is kept when this resource is deleted."
)]
#[kube(status = "SinkStatus")]
#[kube(validation = child_name_rule())]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn(name = "Topic", type_ = "string", json_path = ".spec.topic"))]
#[kube(printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicas"))]
#[kube(printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lagRows"))]
#[kube(printcolumn(name = "Rows", type_ = "integer", json_path = ".status.rows"))]
#[x_kube(validation = one_of(&TARGETS))]
#[x_kube(validation = Rule::new("has(self.credentials)").message("credentials must name a User's Secret"))]
#[serde(rename_all = "camelCase")]
pub struct SinkSpec {
    /// The StorageCluster to attach to, as name or namespace/name. Immutable.
    #[schemars(pattern(CLUSTER_PATTERN))]
    #[x_kube(validation = immutable("cluster"))]
    pub cluster: String,
    /// The topic to deliver, by its name inside the cluster. Its mode must be live or incremental.
    #[schemars(length(min = 1, max = limits::NAME_BYTES))]
    pub topic: String,
    /// A User's Secret in this namespace. The user needs SELECT on the topic's streams. Required on Kubernetes.
    #[schemars(pattern(SECRET_PATTERN))]
    pub credentials: Option<String>,
    /// The number of pods. Each partition is delivered by one of them at a time.
    #[serde(default = "default_replicas")]
    #[schemars(range(min = 0, max = 64))]
    pub replicas: i32,
    /// If true, delivery stops. It resumes from the same position when this is set back to false.
    #[serde(default)]
    pub paused: bool,
    /// Moves the Sink's position, once for each value of reset.id. Rows that it has delivered before are delivered again.
    pub reset: Option<Reset>,
    /// Writes to a table of PostgreSQL 15 or later.
    pub postgres: Option<SqlTarget>,
    /// Writes to a table of MySQL 8 or MariaDB.
    pub mysql: Option<SqlTarget>,
    /// Writes files to S3 or a volume.
    pub object_store: Option<ObjectStoreTarget>,
    /// Produces JSON to a Kafka topic.
    pub kafka: Option<KafkaTarget>,
    /// Posts arrays of JSON objects.
    pub http: Option<HttpTarget>,
    /// Each pod's resources. By default it requests 50m of CPU and 128Mi of memory.
    pub resources: Option<ResourceRequirements>,
    /// Settings of the pods.
    pub pod: Option<PodSettings>,
}

fn default_replicas() -> i32 {
    1
}

/// A table in a SQL database.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SqlTarget {
    /// The server and the database, like postgresql://db/metrics or mysql://db/metrics. It cannot hold a password.
    pub url: String,
    /// The table, as name or schema.name. It is made if it does not exist.
    #[schemars(length(min = 1))]
    pub table: String,
    /// A Secret in this namespace with username and password, and optionally ca.crt, tls.crt and tls.key.
    #[schemars(pattern(SECRET_PATTERN))]
    pub secret_name: Option<String>,
}

/// A folder in an object store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = volume_claim_rule())]
#[serde(rename_all = "camelCase")]
pub struct ObjectStoreTarget {
    /// The folder, like s3://bucket/archive or file:///archive.
    #[schemars(length(max = 2_048))]
    pub url: String,
    /// The URL of an S3 server other than AWS. It must support conditional writes.
    pub endpoint: Option<String>,
    /// The format of the files.
    #[serde(default)]
    pub format: FileFormat,
    /// How long rows wait for more, so that files are not too small. It is 5m by default, and at most 1d.
    pub roll_after: Option<String>,
    /// A Secret in this namespace with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and optionally AWS_REGION and ca.crt.
    #[schemars(pattern(SECRET_PATTERN))]
    pub secret_name: Option<String>,
    /// For a file:// URL, the PersistentVolumeClaim to mount at its path.
    pub volume_claim: Option<String>,
}

impl ObjectStoreTarget {
    /// How long rows wait for more.
    pub fn roll_after(&self) -> Result<Duration, String> {
        let text = self.roll_after.as_deref().unwrap_or("5m");
        let duration = parse_duration(text).ok().filter(|duration| *duration <= LONGEST_ROLL);
        duration.ok_or_else(|| {
            format!("objectStore.rollAfter {text:?} must be a duration up to 1d, like 30s or 5m")
        })
    }
}

/// The format of a Sink's files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileFormat {
    #[default]
    Parquet,
    TsFile,
}

with_kafka_brokers! {
    /// A topic of an outside Kafka.
    pub struct KafkaTarget {
        /// The Kafka topic, which must exist unless the brokers make topics by themselves.
        #[schemars(length(min = 1))]
        pub topic: String,
    }
}

/// A URL to post to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpTarget {
    /// Where to post. Redirects are not followed.
    pub url: String,
    /// Headers for each request. Put those that are secret in the Secret.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// A Secret in this namespace with any of token, username and password, header.NAME, ca.crt, tls.crt and tls.key.
    #[schemars(pattern(SECRET_PATTERN))]
    pub secret_name: Option<String>,
}

/// The one target that a Sink has.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Postgres(&'a SqlTarget),
    Mysql(&'a SqlTarget),
    ObjectStore(&'a ObjectStoreTarget),
    Kafka(&'a KafkaTarget),
    Http(&'a HttpTarget),
}

impl SinkSpec {
    /// Fails unless exactly one is given.
    pub fn target(&self) -> Result<Target<'_>, String> {
        let given = [
            self.postgres.as_ref().map(Target::Postgres),
            self.mysql.as_ref().map(Target::Mysql),
            self.object_store.as_ref().map(Target::ObjectStore),
            self.kafka.as_ref().map(Target::Kafka),
            self.http.as_ref().map(Target::Http),
        ];
        given.into_iter().flatten().exactly_one().map_err(|_| not_one_of(&TARGETS))
    }
}

/// The status of a Sink.
pub type SinkStatus = Status<ConnectorFigures>;

impl_runnel_resource!(Sink, ConnectorFigures);

impl Connector for Sink {
    fn group(&self) -> GroupDeclaration {
        GroupDeclaration {
            name: format!("sink-{}", self.name_any()),
            topics: vec![self.spec.topic.clone()],
            ordered: true,
            redeliver_after: format!("{}s", limits::REDELIVER_AFTER.as_secs()),
            reset: self.spec.reset.clone().map(Into::into),
            ..GroupDeclaration::default()
        }
    }

    fn workload(&self) -> Workload<'_> {
        let spec = &self.spec;
        let secret_name = spec.target().ok().and_then(|target| match target {
            Target::Postgres(sql) | Target::Mysql(sql) => sql.secret_name.as_deref(),
            Target::ObjectStore(store) => store.secret_name.as_deref(),
            Target::Kafka(kafka) => kafka.secret_name.as_deref(),
            Target::Http(http) => http.secret_name.as_deref(),
        });
        let store = spec.object_store.as_ref();
        Workload {
            credentials: spec.credentials.as_deref().unwrap_or_default(),
            secret_name,
            replicas: if spec.paused { 0 } else { spec.replicas },
            volume: store.and_then(|store| Some((store.volume_claim.as_deref()?, &*store.url))),
            resources: spec.resources.as_ref(),
            pod: spec.pod.as_ref(),
        }
    }

    fn check(&self) -> Result<(), String> {
        match self.spec.target()? {
            Target::Postgres(sql) => {
                check_url("postgres.url", &sql.url, &["postgresql", "postgres"])
            }
            Target::Mysql(sql) => check_url("mysql.url", &sql.url, &["mysql"]),
            Target::ObjectStore(store) => {
                store.roll_after()?;
                store.endpoint.iter().try_for_each(|url| {
                    check_url("objectStore.endpoint", url, &["https", "http"])
                })?;
                check_url("objectStore.url", &store.url, &["s3", "file"])
            }
            Target::Kafka(_) => Ok(()),
            Target::Http(http) => check_url("http.url", &http.url, &["https", "http"]),
        }
    }
}

impl Attached for Sink {
    fn cluster(&self) -> &str {
        &self.spec.cluster
    }

    fn declaration(&self) -> Declaration {
        Declaration::Group(self.group())
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        DeletionPolicy::Retain
    }

    fn figures(reported: Figures) -> Option<ConnectorFigures> {
        if let Figures::Group(group) = reported { Some(group.into()) } else { None }
    }

    fn lost_rows(figures: &ConnectorFigures) -> Vec<ReaderRows> {
        ConnectorFigures::counted(figures.lost_rows)
    }

    fn dropped_rows(figures: &ConnectorFigures) -> Vec<ReaderRows> {
        ConnectorFigures::counted(figures.rejected_rows)
    }
}
