//! Declared resources: makes the catalog match them, and reports their status.
//!
//! ```text
//! declare ──► catalog transaction ──► start markers for new readers ──► status
//! Watcher ──► all statuses, at intervals ──► the names of those that changed
//! ```
//!
//! The operator and `runnel apply` send the same declarations. Declaring is idempotent, and a fault in
//! a resource comes back in its status, not as an error. Nodes never call the Kubernetes API: the
//! operator watches for changed names, and declares each of those again to get its status.
//!
//! To add a kind of resource, give it an arm in `declaration.rs` and a function in `status.rs`.
//!
//! This crate uses `status`, `consume`, `partitions`, `auth`, `cluster` and `catalog`.

mod confinement;
mod declaration;
mod declare;
mod history;
mod service;
mod status;
#[cfg(test)]
mod tests;
mod watch;

pub use confinement::Confinement;
pub use declaration::labels;
pub use service::DeclaredResources;
pub use watch::Watcher;
