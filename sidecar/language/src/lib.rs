//! SQL and the stream language: parsers, type checks and operators over Arrow batches. No I/O.
//!
//! ```text
//! text ──parse──► Statement ──► Plan ──► Stage ──► Run     (a definition)
//!                          └──► QueryPlan                  (a query)
//! ```

mod aggregate;
mod diagnostic;
mod expression;
mod join;
mod layout;
mod memory;
mod plan;
mod query;
mod rows;
mod run;
mod sampler;
mod stage;
pub mod syntax;
mod table;
mod transform;

pub use diagnostic::Diagnostic;
pub use expression::pattern;
pub use layout::{Layout, StreamKind};
pub use memory::{Change, Record, Records};
pub use plan::{Parent, Plan, PlannedLog, Source};
pub use query::{KeyRange, QueryPlan};
pub use rows::{Rows, Tally};
pub use run::{Produced, Run, Surroundings};
pub use sampler::{Device, DeviceId, Sampled, Sampler};
pub use stage::{Stage, Timing};
pub use table::{decode_table_rows, written_nanos};
pub use transform::CHUNK_ROWS;
