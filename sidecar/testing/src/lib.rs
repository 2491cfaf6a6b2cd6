//! A cluster of one node inside a test's process, for the unit tests of services.
//!
//! It has a real store and real Raft groups, but no port and no service. A test builds the services
//! that it needs from [`TestCluster::handles`], registers their RPCs, and starts the cluster. To
//! pass a timeout without waiting for it, it gives those services a [`ManualClock`].
//!
//! This crate uses `cluster` and the state machines. Only tests use it.

mod clock;
mod cluster;
mod rows;

pub use clock::ManualClock;
pub use cluster::TestCluster;
pub use rows::{numbers, tens};
