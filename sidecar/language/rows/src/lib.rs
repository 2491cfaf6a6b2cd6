//! Rows as operators pass them on, and as tables store them.
//!
//! [`Rows`] is an Arrow batch with the offsets of its rows. [`row_format`] turns rows into the keys
//! and values of a table, and back.
//!
//! Of Runnel's crates, this one may use only `runnel-model`.

pub mod row_format;
mod rows;

pub use rows::{Rows, timestamps};
