//! Brings what an earlier release stored to the current format: a node's folder, a forwarder's
//! buffer, or a backup. No other crate knows what an older format looked like.
//!
//! `format_1.rs` lists what has changed since format 1, as rewrites of single MessagePack values.
//! `folder.rs` applies them to a store, so that a kill at any point loses nothing:
//!
//! ```text
//! 1. store a marker ──► 2. raise the format file ──► 3. rewrite every value ──► 4. remove the marker
//! ```
//!
//! After step 2 the older release refuses the folder, so it never sees a rewritten value. While the
//! marker exists, each start repeats step 3. Every rewrite therefore leaves a value alone that has
//! the new form already.
//!
//! Rewriting replicated values when a folder is opened is safe only because every node of a 0.1.0
//! cluster restarts at once. In a rolling upgrade, a migrated leader would send the new form to
//! followers that cannot read it. A later format must instead read both forms, and write the new one
//! only once the cluster's feature version allows it.
//!
//! This crate uses `consensus` and `storage`. Only its tests use the stored types of other crates,
//! so that those are free to change.

mod backup;
mod folder;
mod format_1;
#[cfg(test)]
mod tests;

pub use backup::migrate_catalog_page;
pub use folder::{migrate_forwarder, migrate_node};
