use std::error::Error as _;

use runnel_model::Invalid;
use runnel_proto::{Reason, root_cause};
use tonic::{Code, Status};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing answered in time. A change that was under way may or may not have taken effect.
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: String, cause: String },
    /// The request failed, and would fail again.
    #[error("{message}")]
    Refused { reason: Reason, message: String },
}

impl Error {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Unreachable { .. } => Reason::Unavailable,
            Self::Refused { reason, .. } => *reason,
        }
    }

    pub(crate) fn from_status(address: &str, status: &Status) -> Self {
        let is_transport = matches!(
            status.code(),
            Code::Unavailable
                | Code::Unknown
                | Code::Cancelled
                | Code::Internal
                | Code::DeadlineExceeded
        );
        match Reason::of(status).unwrap_or(if is_transport {
            Reason::Unavailable
        } else {
            Reason::Invalid
        }) {
            Reason::Unavailable => Self::Unreachable {
                address: address.into(),
                cause: status.source().map_or_else(|| status.message().into(), root_cause),
            },
            reason => Self::Refused { reason, message: status.message().into() },
        }
    }
}

impl From<Invalid> for Error {
    fn from(Invalid(message): Invalid) -> Self {
        Self::Refused { reason: Reason::Invalid, message }
    }
}
