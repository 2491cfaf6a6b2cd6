//! Carries errors through DataFusion, and words its own for users.

use std::io::ErrorKind;

use arrow::error::ArrowError;
use datafusion::common::DataFusionError;
use runnel_error::{Error, error};

pub(crate) fn into_engine(error: Error) -> DataFusionError {
    DataFusionError::External(error.into())
}

pub(crate) fn from_engine(cause: DataFusionError) -> Error {
    match cause.find_root() {
        DataFusionError::External(inner) => {
            inner.downcast_ref().cloned().unwrap_or_else(|| error!(Invalid, "{inner}"))
        }
        DataFusionError::ResourcesExhausted(detail) => {
            tracing::debug!(detail, "a query was refused memory");
            error!(
                Invalid,
                "the query needs more memory than the node can spare; select fewer rows or groups, or give the node more"
            )
        }
        // The system never reports `Other`. DataFusion does, at its limit on spilled files.
        DataFusionError::IoError(inner)
            if matches!(inner.kind(), ErrorKind::Other | ErrorKind::StorageFull) =>
        {
            tracing::debug!(%inner, "a query was refused disk");
            error!(
                Invalid,
                "the query needs more disk to spill to than the node can spare; select fewer rows or groups, or grow the volume"
            )
        }
        DataFusionError::ArrowError(inner, _) => match &**inner {
            ArrowError::DivideByZero => error!(Invalid, "division by zero"),
            inner => error!(Invalid, "{inner}"),
        },
        DataFusionError::NotImplemented(what) => error!(Invalid, "this is not supported: {what}"),
        root @ (DataFusionError::IoError(_) | DataFusionError::ExecutionJoin(_)) => {
            error!(Internal, "{root}")
        }
        // DataFusion calls some wrong arguments internal errors, and asks for a report of them.
        DataFusionError::Internal(message) => error!(Invalid, "{message}"),
        root => error!(Invalid, "{}", root.message()),
    }
}
