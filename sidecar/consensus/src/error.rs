use std::fmt::Display;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on a replica failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This node's store failed.
    #[error(transparent)]
    Storage(#[from] runnel_storage::Error),
    /// The group or a peer cannot serve the request now. A proposal that fails with this error may
    /// or may not have been committed.
    #[error("{0}")]
    Unavailable(String),
}

pub(crate) fn unavailable(cause: impl Display) -> Error {
    Error::Unavailable(cause.to_string())
}
