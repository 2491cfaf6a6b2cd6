use std::fmt::Display;

use futures::{FutureExt, future::BoxFuture};
use runnel_model::Invalid;
use runnel_proto::{Problem, Reason};
use serde::{Deserialize, Serialize};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A reason for programs, which is stable on the wire, and a message for people.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
#[serde(from = "(i32, String)", into = "(i32, String)")]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub message: String,
}

/// Builds an [`Error`] from the name of a reason and format arguments.
macro_rules! error {
    ($reason:ident, $($arguments:tt)*) => {
        $crate::Error { reason: runnel_proto::Reason::$reason, message: format!($($arguments)*) }
    };
}
pub(crate) use error;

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

/// Runs disk reads or heavy computation off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| error!(Internal, "{cause}"))?
}

/// Starts `work` at once, so that it goes on whether or not its result is awaited.
pub(crate) fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    tokio::spawn(work).map(|joined| joined.map_err(|cause| error!(Unavailable, "{cause}"))?)
}

/// Keeps `permit` until `work` ends. That is on a task of its own, so that a client that stops reading
/// its answers keeps nothing.
pub(crate) fn holding<T: Send + 'static>(
    permit: impl Send + 'static,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> BoxFuture<'static, Result<T>> {
    spawned(work.inspect(|_| drop(permit))).boxed()
}

/// For work in the background. A leader that is changing is no news.
pub(crate) fn log_failure(work: impl Display, outcome: Result<()>) {
    match outcome {
        Ok(()) => {}
        Err(error) if error.reason == Reason::Unavailable => {
            tracing::debug!(%error, "cannot {work} yet")
        }
        Err(error) => tracing::error!(%error, "cannot {work}"),
    }
}
