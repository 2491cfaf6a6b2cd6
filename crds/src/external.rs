//! A StorageCluster's `external`.

use std::collections::BTreeMap;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How clients outside Kubernetes reach the cluster.
#[derive(Debug, Clone, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("self.type != 'NodePort' || has(self.hosts) && size(self.hosts) > 0")
    .message("NodePort needs hosts, by which clients reach Kubernetes' machines"))]
pub struct External {
    /// The type of the Service `<name>-external`. With Kafka, each broker has a Service of this type too.
    pub r#type: ServiceType,
    /// Annotations of those Services, such as a cloud's for an internal load balancer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Names and IP addresses for the certificate, beside those of the load balancers. With NodePort, Kafka clients are sent to the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 32),
        inner(length(max = 253), pattern(r"^(\*\.)?[a-z0-9:]([a-z0-9.:-]*[a-z0-9])?$"))
    )]
    pub hosts: Vec<String>,
}

/// The type of a Service.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    LoadBalancer,
    NodePort,
}
