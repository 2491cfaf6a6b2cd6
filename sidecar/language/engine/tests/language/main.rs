//! Tests of definitions and queries on one partition, with their state in memory.

#![expect(clippy::unwrap_used, reason = "test helpers fail by panicking")]

mod aggregates;
mod corrections;
mod edits;
mod expressions;
mod fleet;
mod joins;
mod keys;
mod operators;
mod queries;
mod support;
mod syntax;
mod tables;
mod windows;
