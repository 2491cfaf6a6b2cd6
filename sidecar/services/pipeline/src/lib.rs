//! Runs the stream pipelines. Each region's leader runs the tasks whose input lies in that region.
//!
//! A definition is split into *stages* wherever its rows change partition. A *task* is one stage on
//! one input partition, and it advances in *steps*.
//!
//! ```text
//! input partition ──► step ──► one command: input position, state changes, output rows
//!                       └────► rows for other partitions, sent ahead through their own regions
//! ```
//!
//! A step commits as one command, so it happens exactly once. Rows that change partition go first,
//! with their input position as their producer sequence. If a crash or a new leader makes the step run
//! again, the receiving regions drop the repeats. A *claim* makes sure that they are the same rows.
//!
//! Watermarks do not travel with the rows. A stage with windows or a join has a *watermark
//! coordinator*, which records how far the sources have been read, waits for each stage in between to
//! read what its input held by then, and only then commits the watermark to the stage's partitions.
//! Other stages therefore write nothing for watermarks.
//!
//! This crate uses `cluster`, the state machines and the pure crates.

mod backoff;
mod claim;
mod frontier;
mod gates;
mod permits;
mod progress;
mod rejected;
mod runner;
mod service;
mod step;
#[cfg(test)]
mod tests;
mod upstream;
mod watermark;

pub use service::Pipelines;
