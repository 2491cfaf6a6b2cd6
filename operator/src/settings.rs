//! The operator's command line.

use std::net::SocketAddr;

use clap::Parser;
use k8s_openapi::api::core::v1::ResourceRequirements;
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
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, default_value = "0.0.0.0:8080")]
    pub(crate) http: SocketAddr,
    /// Where to serve the webhook that injects sidecars [default: nowhere]
    #[arg(long)]
    pub(crate) webhook: Option<SocketAddr>,
    /// A sidecar's requests and limits, in JSON
    #[arg(long, default_value = "{}", value_parser = |text: &str| serde_json::from_str::<ResourceRequirements>(text))]
    pub(crate) sidecar_resources: ResourceRequirements,
    /// The log format of the operator, and of the nodes and sidecars that it starts
    #[arg(long, env = LogFormat::VARIABLE, value_enum, default_value_t)]
    pub(crate) log_format: LogFormat,
}
