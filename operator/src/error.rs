//! The two ways in which a reconcile can fail.

use runnel_certificates::error::CertificateError;
use std::{fmt, time::Duration};

use crate::status::problem::{Problem, Reason};

/// How soon a resource is reconciled again if no event is certain to trigger that.
pub(crate) const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// A failure that the user cannot act on. It is logged and counted, and the reconcile is retried.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Kubernetes(#[from] kube::Error),
    #[error("cannot build a child: {0}")]
    Build(#[from] serde_json::Error),
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error("it took longer than {0:?}")]
    TimedOut(Duration),
}

/// Why a step of a reconcile did not finish.
pub(crate) enum Failure {
    /// A problem to show in the resource's status.
    Refused(Problem),
    Error(Error),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(problem) => problem.fmt(f),
            Self::Error(error) => error.fmt(f),
        }
    }
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        match error.into() {
            Error::Kubernetes(kube::Error::Api(status)) if status.is_invalid() => {
                Self::Refused(Reason::InvalidSpec.because(&status.message))
            }
            // The usual causes are a quota, an admission policy, or a namespace that is being
            // deleted.
            Error::Kubernetes(kube::Error::Api(status)) if status.is_forbidden() => {
                Self::Refused(Reason::WaitingForNodes.because(&status.message))
            }
            error => Self::Error(error),
        }
    }
}
