//! Runs statements: SQL, the stream language, `SHOW` and queries.
//!
//! ```text
//! Script ──► execute ──► a change to the catalog
//!                   ──► listing, from a view of the cluster
//!                   ──► plan ──► run ──► scan, a page at a time from the regions
//! ```
//!
//! This crate uses `status`, `consume`, `partitions`, `auth`, `cluster`, the state machines and the
//! pure crates.

mod columns;
mod execute;
mod failure;
mod listing;
mod memory;
mod plan;
mod run;
mod scan;
mod script;
mod service;
mod stream_listing;
mod tables;
#[cfg(test)]
mod tests;
mod workspace;

pub use plan::Description;
pub use script::{Output, Script};
pub use service::Queries;
