//! `store table`, which keeps one row for each key.

mod candidates;
mod versions;
pub(crate) mod writer;
