//! The sizes that bound how much work is done at once.

/// A run stops taking rows once it has produced about this much, because all that it produces is
/// committed as one Raft command.
pub(crate) const RUN_BYTES: usize = 4 << 20;

/// The most aggregate state that one batch may rewrite. It is above [`RUN_BYTES`] so that an
/// ordinary batch fits in one run, and so writes each of its keys only once.
pub(crate) const AGGREGATED_BYTES: usize = 4 * RUN_BYTES;

/// Rows are filtered and projected this many at a time. The output's size is checked between
/// chunks, so this bounds how far it can overshoot its budget.
pub const CHUNK_ROWS: usize = 2_048;
