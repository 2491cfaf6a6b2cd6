use std::error::Error as _;

use runnel_model::Invalid;
use runnel_proto::{Reason, root_cause};
use tonic::{Code, Status};

/// The result of a call to the cluster.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing answered in time. A change that was under way may or may not have taken effect.
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: String, cause: String },
    /// The request failed, and would fail again if it were repeated.
    #[error("{message}")]
    Refused { reason: Reason, message: String },
}

impl Error {
    /// The kind of the error, for callers to match on.
    pub fn reason(&self) -> Reason {
        match self {
            Self::Unreachable { .. } => Reason::Unavailable,
            Self::Refused { reason, .. } => *reason,
        }
    }

    pub(crate) fn from_status(address: &str, status: &Status) -> Self {
        let from_code = match status.code() {
            Code::Unavailable
            | Code::Unknown
            | Code::Cancelled
            | Code::Internal
            | Code::DeadlineExceeded => Reason::Unavailable,
            // tonic uses this code for a message that is too large to read.
            Code::OutOfRange => Reason::Invalid,
            // Any other code is from a proxy or a newer node. It must not become `Invalid`, which
            // callers take as proof that nothing was stored.
            _ => Reason::Unspecified,
        };
        match Reason::of(status).unwrap_or(from_code) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_without_a_reason_is_not_taken_for_invalid_input() {
        let reason = |status| Error::from_status("node", &status).reason();
        assert_eq!(reason(Status::permission_denied("by a proxy")), Reason::Unspecified);
        assert_eq!(reason(Status::unavailable("closed")), Reason::Unavailable);
        assert_eq!(reason(Reason::Invalid.into_status("no")), Reason::Invalid);
    }
}
