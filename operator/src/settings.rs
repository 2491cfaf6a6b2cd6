//! The operator's command line.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use clap::Parser;
use k8s_openapi::api::core::v1::ResourceRequirements;
use runnel_crds::StorageClusterSpec;
use runnel_telemetry::LogFormat;

/// Reconciles Runnel's custom resources, and adds sidecars to the pods that ask for one.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Settings {
    /// The image for storage nodes and sidecars, unless their StorageCluster sets spec.image
    #[arg(long, env = "RUNNEL_NODE_IMAGE")]
    pub(crate) node_image: String,
    /// The name of the Lease, and of the webhook's Service and configuration
    #[arg(long, default_value = "runnel-operator")]
    pub(crate) name: String,
    /// The namespaces to watch [default: all]
    #[arg(long, value_delimiter = ',')]
    pub(crate) namespaces: Vec<String>,
    /// This replica's name in the Lease
    #[arg(long, env = "HOSTNAME")]
    pub(crate) identity: String,
    /// This pod's address. Every listener of the operator, and of the pods that it makes, is of the same family
    #[arg(long, env = "POD_IP")]
    pub(crate) pod_ip: Option<IpAddr>,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, default_value_t = 8080)]
    pub(crate) http_port: u16,
    /// Where to serve the webhook that injects sidecars [default: nowhere]
    #[arg(long)]
    pub(crate) webhook_port: Option<u16>,
    /// A sidecar's requests and limits, in JSON
    #[arg(long, default_value = "{}", value_parser = |text: &str| serde_json::from_str::<ResourceRequirements>(text))]
    pub(crate) sidecar_resources: ResourceRequirements,
    /// The log format of the operator, and of the nodes and sidecars that it starts
    #[arg(long, env = LogFormat::VARIABLE, value_enum, default_value_t)]
    pub(crate) log_format: LogFormat,
    /// OpenShift gives each namespace's pods a user and a group, and refuses a pod that asks for others.
    #[arg(skip)]
    pub(crate) is_openshift: bool,
}

impl Settings {
    /// The image of a cluster's nodes, and of the other pods that work with it.
    pub(crate) fn image_for<'a>(&'a self, cluster: Option<&'a StorageClusterSpec>) -> &'a str {
        cluster.and_then(|cluster| cluster.image.as_deref()).unwrap_or(&self.node_image)
    }

    /// Every address of a pod. IPv6's would also take IPv4, but cannot be bound where IPv6 is turned off.
    pub(crate) fn listen_address(&self, port: u16) -> SocketAddr {
        match self.pod_ip {
            Some(IpAddr::V6(_)) => (Ipv6Addr::UNSPECIFIED, port).into(),
            _ => (Ipv4Addr::UNSPECIFIED, port).into(),
        }
    }

    #[cfg(test)]
    pub(crate) fn for_tests() -> Self {
        Self::parse_from(["operator", "--node-image=runnel:1", "--identity=a"])
    }
}
