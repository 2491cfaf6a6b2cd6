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
//! | `runnel-rows` | Streams' layouts, rows that replace or delete earlier ones, and the bytes of tables and state |
//! | `runnel-accumulator` | The aggregate functions. Add one there. |
//! | `runnel-expression` | Type-checks and evaluates expressions. Add a scalar function there. |
//! | `runnel-stateless` | Filters and projections, and what is made of them alone: queries, and topics' filters |
//! | `runnel-sql` | Plans `SELECT`s, and runs all queries, on DataFusion. This crate does not use it. |
//! | `runnel-sampler` | The processors that downsample a topic |

mod aggregate;
mod budget;
mod context;
mod exchange;
mod expiry;
mod grid;
mod join;
mod keyed;
mod marks;
mod operator;
mod parent;
mod plan;
mod planner;
mod precedent;
mod record;
mod run;
mod stage;
mod stream_writer;
mod table;
mod tally;
mod timing;

pub use grid::Grid;
pub use parent::Parent;
pub use plan::{Plan, PlannedLog};
pub use precedent::{Precedent, StoredAggregate};
pub use run::{Run, RunContext, RunOutput};
pub use runnel_expression::pattern;
pub use runnel_rows::{
    Action, Changes, Layout, Mark, Mutability, Rows, StreamKind,
    state::{Change, Record, Records, Table},
    table_value::written_nanos,
};
pub use runnel_sampler::{Device, DeviceId, Sampled, Sampler};
pub use runnel_stateless::{
    CHUNK_ROWS, FilterText, KeyRange, QueryPlan, Rejected, RowFilter, Selection,
};
pub use runnel_syntax::{self as syntax, Diagnostic};
pub use stage::{Source, Stage};
pub use tally::SkippedRows;
pub use timing::{WatermarkPolicy, watermark_time};
