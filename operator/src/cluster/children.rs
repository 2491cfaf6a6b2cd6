//! A cluster's Services and disruption budget, and the metadata that all its children share.

use k8s_openapi::api::{core::v1::Service, policy::v1::PodDisruptionBudget};
use kube::{Resource, ResourceExt};
use runnel_crds::StorageCluster;
use runnel_proto::{GRPC_PORT, HTTP_PORT, KAFKA_PORT, MQTT_PORT, PEER_PORT, POSTGRES_PORT};
use serde_json::{Result, Value, from_value, json};

use crate::names::{CLUSTER_LABEL, ClusterName};

pub(super) const EXTERNAL_KAFKA_PORT: u16 = 9094;

pub(super) fn selector(cluster: &StorageCluster) -> Value {
    json!({ CLUSTER_LABEL: cluster.name_any() })
}

pub(super) fn metadata(cluster: &StorageCluster, name: &str) -> Value {
    json!({
        "name": name,
        "namespace": cluster.namespace(),
        "labels": ClusterName::of(cluster).labels(),
        "ownerReferences": cluster.controller_owner_ref(&()).as_slice(),
    })
}

pub(super) fn headless_name(cluster: &StorageCluster) -> String {
    ClusterName::of(cluster).headless_service()
}

pub(super) fn client_service(cluster: &StorageCluster) -> Result<Service> {
    from_value(json!({
        "metadata": metadata(cluster, &cluster.name_any()),
        // The type is stated so that an edit, which would expose the peer port, is undone.
        "spec": { "type": "ClusterIP", "selector": selector(cluster), "ports": service_ports(cluster) },
    }))
}

/// Builds the Service through which nodes find each other. It includes unready pods, because a
/// node cannot become ready before it has found its peers.
pub(super) fn headless_service(cluster: &StorageCluster) -> Result<Service> {
    let mut metadata = metadata(cluster, &headless_name(cluster));
    // A ServiceMonitor selects this label, so that it does not scrape each node through both
    // Services.
    metadata["labels"]["runnel.dev/headless"] = "true".into();
    from_value(json!({
        "metadata": metadata,
        "spec": { "clusterIP": "None", "publishNotReadyAddresses": true, "selector": selector(cluster), "ports": service_ports(cluster) },
    }))
}

pub(super) fn disruption_budget(cluster: &StorageCluster) -> Result<PodDisruptionBudget> {
    from_value(json!({
        "metadata": metadata(cluster, &cluster.name_any()),
        "spec": {
            // A pod is ready only once it has caught up, so each eviction waits for the last.
            "maxUnavailable": 1,
            // Without this, a cluster that is down would block the draining of its Kubernetes
            // nodes.
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
            "selector": { "matchLabels": selector(cluster) },
        },
    }))
}

/// The names and numbers of a node's ports. `peers` accepts only other nodes and the operator.
pub(super) fn ports(cluster: &StorageCluster) -> impl Iterator<Item = (&'static str, u16)> {
    let kafka = cluster.spec.serves_kafka().then_some(("kafka", KAFKA_PORT));
    let postgres = cluster.spec.serves_postgres().then_some(("postgres", POSTGRES_PORT));
    let mqtt = cluster.spec.serves_mqtt().then_some(("mqtt", MQTT_PORT));
    [("grpc", GRPC_PORT), ("http", HTTP_PORT), ("peers", PEER_PORT)]
        .into_iter()
        .chain(kafka)
        .chain(postgres)
        .chain(mqtt)
}

/// Kafka's second listener, whose clients are told the brokers' addresses outside Kubernetes.
pub(super) fn external_kafka_port(cluster: &StorageCluster) -> Option<(&'static str, u16)> {
    (cluster.spec.serves_kafka() && cluster.spec.external.is_some())
        .then_some(("kafka-external", EXTERNAL_KAFKA_PORT))
}

fn service_ports(cluster: &StorageCluster) -> Vec<Value> {
    ports(cluster)
        .map(|(name, port)| json!({ "name": name, "port": port, "targetPort": name }))
        .collect()
}
