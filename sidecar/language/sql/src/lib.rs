//! Turns both kinds of query into DataFusion's execution plans.
//!
//! ```text
//! text ──► Select ──► rewrite ──► logical plan ──► semantics ──► optimizer ─┬─► execution plan ──► Output
//!                     names, macros, postgres                               │
//! (scan …), (get …) ──► QueryPlan ──► stream_query ─────────────────────────┘
//! ```
//!
//! A `SELECT` follows PostgreSQL, except where it must agree with pipelines: NaN counts as null in
//! comparisons, sorts and aggregates, and an overflow is an error.
//!
//! It cannot write, or reach a file or the network. Only queries get past the parser, and the planner
//! knows no table but those of its [`Tables`], the catalog views, `generate_series` and `range`.
//!
//! This crate does no I/O. It may use `runnel-model`, and the crates beside it apart from the engine.

mod aggregates;
mod ast;
mod context;
mod functions;
mod growth;
mod macros;
mod names;
mod output;
mod parse;
mod plan;
mod postgres;
mod semantics;
mod session;
mod stopping;
mod stream_query;
mod tables;
#[cfg(test)]
mod tests;
mod views;

pub use output::Output;
pub use parse::Select;
pub use plan::{Parallelism, Planned, config, task_context};
pub use postgres::types::PostgresType;
pub use session::Session;
pub use stream_query::{Batches, compile, leaf, result_schema, with_offsets};
pub use tables::{Listed, TableOptions, Tables};
