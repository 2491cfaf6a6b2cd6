//! A cluster's Services and disruption budget, and the metadata that all its children share.

use k8s_openapi::api::{core::v1::Service, policy::v1::PodDisruptionBudget};
use kube::{Resource, ResourceExt};
use runnel_crds::StorageCluster;
use runnel_proto::{GRPC_PORT, HTTP_PORT};
use serde_json::{Result, Value, from_value, json};

pub(super) const CLUSTER_LABEL: &str = "runnel.dev/cluster";

pub(super) fn selector(cluster: &StorageCluster) -> Value {
    json!({ CLUSTER_LABEL: cluster.name_any() })
}

/// None of the cluster's own labels: a GitOps tool would take a child that had them for its own.
pub(super) fn labels(cluster: &StorageCluster) -> Value {
    json!({
        CLUSTER_LABEL: cluster.name_any(),
        "app.kubernetes.io/name": "runnel",
        "app.kubernetes.io/managed-by": "runnel-operator",
    })
}

pub(super) fn metadata(cluster: &StorageCluster, name: &str) -> Value {
    json!({
        "name": name,
        "namespace": cluster.namespace(),
        "labels": labels(cluster),
        "ownerReferences": cluster.controller_owner_ref(&()).as_slice(),
    })
}

pub(super) fn headless_name(cluster: &StorageCluster) -> String {
    format!("{}-nodes", cluster.name_any())
}

pub(super) fn client_service(cluster: &StorageCluster) -> Result<Service> {
    from_value(json!({
        "metadata": metadata(cluster, &cluster.name_any()),
        "spec": { "selector": selector(cluster), "ports": ports() },
    }))
}

pub(super) fn headless_service(cluster: &StorageCluster) -> Result<Service> {
    from_value(json!({
        "metadata": metadata(cluster, &headless_name(cluster)),
        "spec": { "clusterIP": "None", "publishNotReadyAddresses": true, "selector": selector(cluster), "ports": ports() },
    }))
}

pub(super) fn disruption_budget(cluster: &StorageCluster) -> Result<PodDisruptionBudget> {
    from_value(json!({
        "metadata": metadata(cluster, &cluster.name_any()),
        "spec": { "maxUnavailable": 1, "selector": { "matchLabels": selector(cluster) } },
    }))
}

fn ports() -> Value {
    json!([
        { "name": "grpc", "port": GRPC_PORT, "targetPort": "grpc" },
        { "name": "http", "port": HTTP_PORT, "targetPort": "http" },
    ])
}
