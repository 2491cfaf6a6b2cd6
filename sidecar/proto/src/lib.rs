//! The gRPC contract, `runnel.v1`, generated from the `.proto` files beside this crate.
//!
//! The hand-written parts are the default ports, the mapping between a [`Reason`] and a gRPC
//! status, and a few conversions. Of Runnel's crates, this one may use only `runnel-model`.

mod codec;
mod input;
mod status;
mod v1;

pub use status::root_cause;
pub use v1::*;

/// Between the nodes of a cluster.
pub mod peers {
    tonic::include_proto!("runnel.peers.v2");

    pub const FILE_DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("peers");

    /// The name that a certificate must bear for either end of a connection to the peer port.
    pub const CERTIFICATE_NAME: &str = "runnel-peer";
}

/// The descriptors of `runnel.v1`, for gRPC reflection.
pub const FILE_DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The default port for gRPC and Arrow Flight.
pub const GRPC_PORT: u16 = 7420;
/// The default port for HTTP: writes, statements, probes and metrics.
pub const HTTP_PORT: u16 = 7421;
/// The default port for calls between nodes, and from the operator.
pub const PEER_PORT: u16 = 7422;
/// The usual port for Kafka clients.
pub const KAFKA_PORT: u16 = 9092;
/// The usual port for PostgreSQL clients.
pub const POSTGRES_PORT: u16 = 5432;
/// The usual port for MQTT over TLS.
pub const MQTT_PORT: u16 = 8883;
