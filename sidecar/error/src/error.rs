use runnel_env::{Interrupted, OutOfMemory};
use runnel_model::Invalid;
use runnel_proto::{Problem, Reason};
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a reason that programs can act on and a message that people can read.
///
/// Reasons are part of `runnel.v1`, so they never change. Messages may.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
#[serde(from = "(i32, String)", into = "(i32, String)")]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub message: String,
}

impl From<(i32, String)> for Error {
    fn from((reason, message): (i32, String)) -> Self {
        Self { reason: reason.try_into().unwrap_or(Reason::Internal), message }
    }
}

impl From<Error> for (i32, String) {
    fn from(Error { reason, message }: Error) -> Self {
        (reason.into(), message)
    }
}

impl From<Invalid> for Error {
    fn from(Invalid(message): Invalid) -> Self {
        Self { reason: Reason::Invalid, message }
    }
}

impl From<OutOfMemory> for Error {
    fn from(cause: OutOfMemory) -> Self {
        error!(Unavailable, "{cause}")
    }
}

impl From<Interrupted> for Error {
    fn from(cause: Interrupted) -> Self {
        error!(Internal, "{cause}")
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(cause: arrow::error::ArrowError) -> Self {
        error!(Internal, "{cause}")
    }
}

impl From<runnel_storage::Error> for Error {
    fn from(cause: runnel_storage::Error) -> Self {
        match cause {
            runnel_storage::Error::Damaged(_) => error!(Damaged, "{cause}"),
            runnel_storage::Error::NearlyFull { .. } => error!(DiskFull, "{cause}"),
            runnel_storage::Error::Unsupported(_) => error!(IncompatibleChange, "{cause}"),
            runnel_storage::Error::Stopped => error!(Unavailable, "{cause}"),
            _ => error!(Internal, "{cause}"),
        }
    }
}

impl From<runnel_consensus::Error> for Error {
    fn from(cause: runnel_consensus::Error) -> Self {
        match cause {
            runnel_consensus::Error::Storage(cause) => cause.into(),
            runnel_consensus::Error::Unavailable(_) => error!(Unavailable, "{cause}"),
        }
    }
}

impl From<runnel_client::Error> for Error {
    fn from(cause: runnel_client::Error) -> Self {
        Self { reason: cause.reason(), message: cause.to_string() }
    }
}

impl From<Error> for Problem {
    fn from(Error { reason, message }: Error) -> Self {
        Self { reason: reason.into(), message }
    }
}

impl From<Error> for tonic::Status {
    fn from(Error { reason, mut message }: Error) -> Self {
        // A status travels in HTTP/2 headers, which clients cap at 8 KiB once percent-encoded.
        message.truncate(message.floor_char_boundary(2_048));
        reason.into_status(message)
    }
}
