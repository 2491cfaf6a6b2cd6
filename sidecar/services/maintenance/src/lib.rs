//! The work that keeps a cluster going: removing what is no longer needed, and taking backups.
//!
//! ```text
//! region ──► on each region's leader: retention, and the records of what the catalog has dropped
//! repack ──► on each region's leader: moves settled batches into large, compressed blocks
//! disk   ──► on every node: purges the Raft logs, and reclaims the space of dead rows
//! scrub  ──► on every node: looks for damage, and mends bad batches from peers
//! backup ──► a consistent snapshot of every group, as one file
//! ```
//!
//! Any cleanup can be interrupted and repeated.
//!
//! This crate uses `partitions`, `write`, `cluster` and `migration`.

mod backup;
mod disk;
mod policy;
mod quiet;
mod region;
mod repack;
mod rpcs;
mod scrub;
mod service;
#[cfg(test)]
mod tests;

pub use backup::file::BackupReader;
pub use policy::RepackPolicy;
pub use service::Maintenance;
