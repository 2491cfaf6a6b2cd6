//! What the Sinks to SQL databases share. Each of them implements `database::Database`.
//!
//! A write is one transaction, which also moves the Sink's marks in the table `_runnel_progress`.

mod changes;
mod columns;
pub(super) mod database;
mod progress;
mod sweep;
pub(crate) mod table;
