//! Joins.
//!
//! Each side's rows are first projected to the output's columns, with nulls for the other side's,
//! and are then partitioned by the join key. So both sides share one log with one schema, and the
//! join operator only has to fill in the nulls.

mod buffered;
pub(crate) mod check;
pub(crate) mod interval;
mod key;
pub(crate) mod lookup;
