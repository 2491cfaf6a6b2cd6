//! Tests that run statements on a cluster of one node.

mod listings;
mod memory;
mod node;
mod scans;
mod topics;
