//! Runs statements: SQL, the stream language, `SHOW` and queries.
//!
//! ```text
//! Script ──► execute ──► a change to the catalog
//!                   ──► listing, from a view of the cluster
//!                   ──► scan, a page at a time from the regions
//! ```
//!
//! This crate uses `status`, `consume`, `partitions`, `auth`, `cluster`, the state machines and the
//! pure crates.

mod columns;
mod execute;
mod listing;
mod scan;
mod script;
mod service;
mod stream_listing;
#[cfg(test)]
mod tests;

pub use script::Script;
pub use service::Queries;
