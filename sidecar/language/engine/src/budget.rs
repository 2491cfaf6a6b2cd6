//! The size that bounds how much an aggregate does at once.

use runnel_stateless::RUN_BYTES;

/// The most aggregate state that one batch may rewrite. It is above [`RUN_BYTES`] so that an
/// ordinary batch fits in one run, and so writes each of its keys only once.
pub(crate) const AGGREGATED_BYTES: usize = 4 * RUN_BYTES;
