//! Rows as operators pass them on, and as tables and operators store them.
//!
//! | Module | Holds |
//! |---|---|
//! | `rows` | [`Rows`], an Arrow batch with the offsets of its rows |
//! | `changes` | [`Changes`], which are rows that may replace or delete earlier ones |
//! | `layout`, `mutability` | A stream's [`Layout`], which says how its rows are stored and how they can change |
//! | [`row_format`] | The bytes of rows and keys |
//! | [`table_value`] | The value under which a table stores a row |
//! | [`state`] | Stored records, with a step's uncommitted writes on top |
//!
//! Of Runnel's crates, this one may use only `runnel-model`.

mod changes;
mod layout;
mod mutability;
pub mod row_format;
mod rows;
pub mod state;
pub mod table_value;

pub use changes::{Action, Changes, Mark, RowId};
pub use layout::{Layout, StreamKind};
pub use mutability::{Implied, Mutability};
pub use rows::{Rows, nulls_and_nans, timestamps};
