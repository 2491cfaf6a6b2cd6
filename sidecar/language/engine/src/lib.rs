//! Plans and runs the stream language: pipeline definitions and queries over Arrow batches.
//!
//! ```text
//! text ──parse──► Statement ──► Plan ──► Stage ──► Run     (a definition)
//!                          └──► QueryPlan                  (a query)
//! ```
//!
//! A [`Plan`] is a definition cut into [`Stage`]s, with a log between one stage and the next. A
//! [`Run`] executes one stage over some rows of one partition, and returns the output rows and
//! state changes for the caller to commit together.
//!
//! This crate does no I/O and reads no clock: the caller passes in the rows, the stored state and
//! the time. The same input always gives the same output in the same order, which is what lets a
//! step be run again after a failure. So the iteration order of a hash map must never reach a
//! result.
//!
//! It may use `runnel-model` and the crates beside it, and re-exports what callers need of those:
//!
//! | Crate | Job |
//! |---|---|
//! | `runnel-syntax` | Parses text into syntax trees |
//! | `runnel-rows` | Batches with offsets, and the bytes in which tables store rows |
//! | `runnel-expression` | Type-checks and evaluates expressions. Add a scalar function there. |
//! | `runnel-sampler` | The processors that downsample a topic |

mod aggregate;
mod budget;
mod context;
mod join;
mod layout;
mod operator;
mod parent;
mod plan;
mod planner;
mod query;
mod row_filter;
mod run;
mod stage;
mod state;
mod tally;
mod timing;
mod transform;

pub use budget::CHUNK_ROWS;
pub use layout::{Layout, StreamKind};
pub use parent::Parent;
pub use plan::{Plan, PlannedLog};
pub use query::{KeyRange, QueryPlan};
pub use row_filter::{FilterText, RowFilter, Selection};
pub use run::{Run, RunContext, RunOutput};
pub use runnel_expression::pattern;
pub use runnel_rows::{
    Rows,
    row_format::{decode_table_rows, written_nanos},
};
pub use runnel_sampler::{Device, DeviceId, Sampled, Sampler};
pub use runnel_syntax::{self as syntax, Diagnostic};
pub use stage::{Source, Stage};
pub use state::{Change, Record, Records};
pub use tally::SkippedRows;
pub use timing::WatermarkPolicy;
