//! The Source kind.

use k8s_openapi::api::core::v1::ResourceRequirements;
use kube::{CustomResource, KubeSchema, ResourceExt};
use runnel_model::StreamName;
use runnel_proto::{GroupDeclaration, declare_request::Declaration, resource_status::Figures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    attached::{Attached, ReaderRows},
    connector::{Connector, ConnectorFigures, Workload, check_url, not_one_of, one_of},
    deletion_policy::DeletionPolicy,
    kafka_brokers::with_kafka_brokers,
    pod::PodSettings,
    resource::impl_runnel_resource,
    status::Status,
    validation::{CLUSTER_PATTERN, SECRET_PATTERN, child_name_rule, immutable},
};

const FEEDS: [&str; 2] = ["mqtt", "kafka"];

/// Where messages come from, and the stream that they go to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "runnel.dev",
    version = "v1alpha1",
    kind = "Source",
    namespaced,
    category = "runnel",
    derive = "PartialEq"
)]
#[kube(
    doc = "Reads the messages of another system into a stream. Its progress is kept when this resource is deleted."
)]
#[kube(status = "SourceStatus")]
#[kube(validation = child_name_rule())]
#[kube(printcolumn(name = "Stream", type_ = "string", json_path = ".spec.stream"))]
#[kube(printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lagRows"))]
#[kube(printcolumn(name = "Rows", type_ = "integer", json_path = ".status.rows"))]
#[x_kube(validation = one_of(&FEEDS))]
#[x_kube(validation = Rule::new("has(self.credentials)").message("credentials must name a User's Secret"))]
#[serde(rename_all = "camelCase")]
pub struct SourceSpec {
    /// The StorageCluster to attach to, as name or namespace/name. Immutable.
    #[schemars(pattern(CLUSTER_PATTERN))]
    #[x_kube(validation = immutable("cluster"))]
    pub cluster: String,
    /// The stream to write to, as database.table. Payloads are read by its input settings.
    #[schemars(length(min = 1))]
    pub stream: String,
    /// A User's Secret in this namespace. The user needs INSERT on the stream. Required on Kubernetes.
    #[schemars(pattern(SECRET_PATTERN))]
    pub credentials: Option<String>,
    /// If true, reading stops. It resumes from the same position when this is set back to false.
    #[serde(default)]
    pub paused: bool,
    /// Subscribes to an MQTT broker.
    pub mqtt: Option<MqttFeed>,
    /// Reads topics of an outside Kafka.
    pub kafka: Option<KafkaFeed>,
    /// The pod's resources. By default it requests 50m of CPU and 128Mi of memory.
    pub resources: Option<ResourceRequirements>,
    /// Settings of the pod.
    pub pod: Option<PodSettings>,
}

/// Topics of an MQTT broker.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MqttFeed {
    /// The broker, like mqtts://broker:8883 or mqtt://broker:1883.
    pub url: String,
    /// Topic filters, like plant/+/telemetry.
    #[schemars(length(min = 1))]
    pub topics: Vec<String>,
    /// The name of the session on the broker. The default is made of the Source's namespace and name.
    pub client_id: Option<String>,
    /// A Secret in this namespace with any of username, password, ca.crt, tls.crt and tls.key.
    #[schemars(pattern(SECRET_PATTERN))]
    pub secret_name: Option<String>,
}

with_kafka_brokers! {
    /// Topics of an outside Kafka.
    pub struct KafkaFeed {
        /// The Kafka topics. Each is read from its earliest record.
        #[schemars(length(min = 1))]
        pub topics: Vec<String>,
        /// Starts afresh, once for each value of reset.id.
        pub reset: Option<KafkaReset>,
    }
}

/// A fresh start in Kafka's topics.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KafkaReset {
    /// Any name. Offsets are kept under it, so keep it in the spec afterwards.
    #[schemars(length(min = 1))]
    pub id: String,
    /// Where to start.
    pub to: KafkaStart,
}

/// An end of a Kafka partition.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KafkaStart {
    Earliest,
    Latest,
}

/// The one system that a Source reads.
#[derive(Clone, Copy)]
pub enum Feed<'a> {
    Mqtt(&'a MqttFeed),
    Kafka(&'a KafkaFeed),
}

impl SourceSpec {
    /// Fails unless exactly one is given.
    pub fn feed(&self) -> Result<Feed<'_>, String> {
        match (&self.mqtt, &self.kafka) {
            (Some(mqtt), None) => Ok(Feed::Mqtt(mqtt)),
            (None, Some(kafka)) => Ok(Feed::Kafka(kafka)),
            _ => Err(not_one_of(&FEEDS)),
        }
    }
}

/// The status of a Source.
pub type SourceStatus = Status<ConnectorFigures>;

impl_runnel_resource!(Source, ConnectorFigures);

impl Connector for Source {
    fn group(&self) -> GroupDeclaration {
        GroupDeclaration {
            name: format!("source-{}", self.name_any()),
            ..GroupDeclaration::default()
        }
    }

    fn written_stream(&self) -> Option<StreamName> {
        self.spec.stream.parse().ok()
    }

    fn workload(&self) -> Workload<'_> {
        let spec = &self.spec;
        Workload {
            credentials: spec.credentials.as_deref().unwrap_or_default(),
            secret_name: spec.feed().ok().and_then(|feed| match feed {
                Feed::Mqtt(mqtt) => mqtt.secret_name.as_deref(),
                Feed::Kafka(kafka) => kafka.secret_name.as_deref(),
            }),
            replicas: (!spec.paused).into(),
            volume: None,
            resources: spec.resources.as_ref(),
            pod: spec.pod.as_ref(),
        }
    }

    fn check(&self) -> Result<(), String> {
        let stream = self.spec.stream.parse::<StreamName>();
        stream
            .and_then(|name| name.check_not_reserved())
            .map_err(|cause| format!("stream: {cause}"))?;
        match self.spec.feed()? {
            Feed::Mqtt(mqtt) => check_url("mqtt.url", &mqtt.url, &["mqtts", "mqtt"]),
            Feed::Kafka(_) => Ok(()),
        }
    }
}

impl Attached for Source {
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
