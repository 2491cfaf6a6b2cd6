//! The real node and the real forwarder, wired to a simulated host.

pub(crate) mod forwarder;
pub(crate) mod node;
