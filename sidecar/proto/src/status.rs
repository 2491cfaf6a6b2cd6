//! How errors travel in a gRPC status.

use std::error::Error;

use tonic::{Code, Status, metadata::MetadataValue};

use crate::v1::Reason;

/// The metadata key that carries the [`Reason`], which is more precise than a gRPC code.
const REASON_KEY: &str = "runnel-reason";

impl Reason {
    /// Returns the reason that a node gave for a failed call. A broken connection has none.
    pub fn of(status: &Status) -> Option<Self> {
        Self::from_str_name(status.metadata().get(REASON_KEY)?.to_str().ok()?)
    }

    /// Builds a status with the nearest gRPC code, and this reason in its metadata.
    pub fn into_status(self, message: impl Into<String>) -> Status {
        let code = match self {
            Self::Invalid => Code::InvalidArgument,
            Self::NotFound
            | Self::WaitingForStream
            | Self::WaitingForTopic
            | Self::WaitingForSecret
            | Self::WaitingForUser => Code::NotFound,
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

/// Returns the message of the innermost cause. The outer layers of a transport error say only
/// "transport error".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
