//! SQL and the stream language: parsers, type checks and operators over Arrow batches. No I/O.
//!
//! ```text
//! text ──parse──► Statement ──► Plan ──► Stage::run     (a definition)
//!                          └──► QueryPlan::run          (a query)
//! ```

mod aggregate;
mod diagnostic;
mod expression;
mod plan;
mod query;
mod rows;
mod sampler;
mod stage;
pub mod syntax;
mod table;
mod transform;

pub use diagnostic::Diagnostic;
pub use plan::{Layout, Plan, StreamKind};
pub use query::QueryPlan;
pub use rows::{Failures, Rows};
pub use sampler::{Device, DeviceId, Sampled, Sampler};
pub use stage::{Produced, Stage};
pub use table::decode_table_rows;
