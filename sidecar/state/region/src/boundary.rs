//! A place in a partition, measured in rows, bytes, offsets and time.

use serde::{Deserialize, Serialize};

/// The place between two batches of a partition.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Boundary {
    /// The position of the next row.
    pub position: u64,
    /// The uncompressed size of all earlier batches, including those that are trimmed.
    pub bytes_before: u64,
    /// The offset that follows the previous row.
    pub offset: u64,
    /// No row after the boundary arrived before this time.
    pub arrival_nanos: i64,
}
