//! When batches are worth repacking.

use std::time::Duration;

/// Only tests and the simulator use other values than the default ones.
#[derive(Debug, Clone, Copy)]
pub struct RepackPolicy {
    /// How long a batch stays as it was written, which is how consumers read it fastest.
    pub settle_time: Duration,
    /// The least that is repacked, uncompressed. A smaller block would be mostly its own framing.
    pub min_bytes: u64,
}

impl Default for RepackPolicy {
    fn default() -> Self {
        Self { settle_time: Duration::from_secs(30), min_bytes: 32 << 10 }
    }
}
