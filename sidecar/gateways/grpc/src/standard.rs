//! What the client ports of a node and a forwarder have in common.

use runnel_error::Result;
use runnel_listener::{Port, failed};
use tonic::service::Routes;
use tonic_health::{
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};

pub(crate) const GRPC_PORT: Port = Port::Clients { alpn: &["h2"] };

/// The limit on a health check. It is small, because no login is needed to send one.
const HEALTH_REQUEST_BYTES: usize = 1 << 10;

/// gRPC's standard services for health checks and reflection.
pub(crate) fn standard_services() -> Result<Routes> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(runnel_proto::FILE_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let health = HealthServer::new(HealthService::from_health_reporter(HealthReporter::new()));
    Ok(Routes::new(health.max_decoding_message_size(HEALTH_REQUEST_BYTES))
        .add_service(reflection().build_v1().map_err(|cause| failed(&cause))?)
        .add_service(reflection().build_v1alpha().map_err(|cause| failed(&cause))?))
}
