//! The operators that keep no state: `filter` and `project`.
//!
//! A definition's stages run them as [`Transforms`], a query as a [`QueryPlan`], and a topic as a
//! [`RowFilter`]. Of Runnel's crates, this one may use `runnel-model`, `runnel-syntax`, `runnel-rows`
//! and `runnel-expression`.

mod budget;
mod projection;
mod query;
mod refusal;
mod row_filter;
mod transform;

pub use budget::{CHUNK_ROWS, RUN_BYTES};
pub use projection::{Projection, check_condition, column_for, copies};
pub use query::{KeyRange, QueryPlan, Step};
pub use refusal::{Refusal, Rejected};
pub use row_filter::{FilterText, RowFilter, Selection};
pub use transform::{Transform, Transformed, Transforms};
