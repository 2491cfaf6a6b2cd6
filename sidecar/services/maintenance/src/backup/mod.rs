//! A backup of a running cluster: a snapshot of every Raft group, taken so that they are consistent
//! with each other.
//!
//! Only pipelines tie one region to another, so they are paused in all regions before any snapshot
//! is taken. Writers and consumers go on. The catalog's snapshot is taken last, so it knows every
//! stream and reader that the regions hold.

pub(crate) mod file;
pub(crate) mod held;
pub(crate) mod snapshot;
pub(crate) mod take;
