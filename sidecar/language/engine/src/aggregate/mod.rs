//! The `aggregate` operator, with and without windows.
//!
//! ```text
//! changes ──► updates ──► groups ──► accumulators ──► records, output rows
//!            updates.rs   batch.rs                     output.rs
//! ```
//!
//! A *group* is one key, in one window if there are windows. Its record is in one of these places:
//!
//! | Group | Record |
//! |---|---|
//! | An open window | A timer, which fires when the window closes |
//! | One that is a row of the table | That row's value |
//! | A closed window that the table does not keep | `w`, the key, the end |
//! | A key with no windows and no table | The key |
//!
//! Beside those, `e` begins the entries of accumulators, and `i` the input rows that can be taken back.

pub(crate) mod aggregation;
mod batch;
pub(crate) mod check;
mod group;
mod output;
mod sweep;
mod updates;
