//! The gRPC contract, `runnel.v1`, generated from the `.proto` files beside this crate.

mod codec;
mod input;

use std::{error::Error, fmt};

use tonic::{Code, Status, metadata::MetadataValue};

tonic::include_proto!("runnel.v1");

/// Between the nodes of a cluster.
pub mod peers {
    tonic::include_proto!("runnel.peers.v1");

    pub const FILE_DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("peers");

    /// The name that a certificate must bear for either end of a connection to the peer port.
    pub const CERTIFICATE_NAME: &str = "runnel-peer";
}

/// For gRPC reflection.
pub const FILE_DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

pub const GRPC_PORT: u16 = 7420;
pub const HTTP_PORT: u16 = 7421;
pub const PEER_PORT: u16 = 7422;
pub const KAFKA_PORT: u16 = 9092;

const REASON_KEY: &str = "runnel-reason";

impl Reason {
    /// The reason that a node gave for a failed call. A broken connection has none.
    pub fn of(status: &Status) -> Option<Self> {
        Self::from_str_name(status.metadata().get(REASON_KEY)?.to_str().ok()?)
    }

    pub fn into_status(self, message: impl Into<String>) -> Status {
        let code = match self {
            Self::Invalid => Code::InvalidArgument,
            Self::NotFound
            | Self::WaitingForStream
            | Self::WaitingForTopic
            | Self::WaitingForSecret => Code::NotFound,
            Self::Unauthenticated => Code::Unauthenticated,
            Self::PermissionDenied => Code::PermissionDenied,
            Self::NameConflict => Code::AlreadyExists,
            Self::IncompatibleChange | Self::InUse | Self::NotJoined => Code::FailedPrecondition,
            Self::Stale => Code::Aborted,
            Self::Unavailable | Self::QuorumLost | Self::WaitingForNodes => Code::Unavailable,
            Self::DiskFull => Code::ResourceExhausted,
            Self::Damaged => Code::DataLoss,
            Self::Internal | Self::Unspecified => Code::Internal,
        };
        let mut status = Status::new(code, message);
        status.metadata_mut().insert(REASON_KEY, MetadataValue::from_static(self.as_str_name()));
        status
    }
}

/// The outer layers of a transport error say only that it is one.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// Leaves the password out.
impl fmt::Debug for UserDeclaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UserDeclaration")
            .field("name", &self.name)
            .field("system", &self.system)
            .field("grants", &self.grants)
            .field("metrics", &self.metrics)
            .finish_non_exhaustive()
    }
}
