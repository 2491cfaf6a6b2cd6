//! The sizes that bound how much work is done at once.

/// A run stops taking rows once it has produced about this much, because all that it produces is
/// committed as one Raft command.
pub const RUN_BYTES: usize = 4 << 20;

/// Rows are filtered and projected this many at a time. The output's size is checked between
/// chunks, so this bounds how far it can overshoot its budget.
pub const CHUNK_ROWS: usize = 2_048;
