use std::fmt::Display;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Storage(#[from] runnel_storage::Error),
    /// A proposal that fails like this may or may not have been committed.
    #[error("{0}")]
    Unavailable(String),
}

pub(crate) fn unavailable(cause: impl Display) -> Error {
    Error::Unavailable(cause.to_string())
}
