//! The pods of a Sink or a Source, and what their reports say of it. Nothing here does I/O.

pub(crate) mod deployment;
pub(crate) mod health;
