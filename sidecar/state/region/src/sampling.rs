//! The progress of a processor, which downsamples a topic for one subscription.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// What a processor must remember between steps, apart from its position and its devices' states.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// Rises with each step and each marker, so that a step from before either is stale.
    pub number: u64,
    /// The rows that are held back until a later row of the same device decides whether to keep
    /// them.
    pub held_rows: u64,
    /// At the end of a snapshot: the key of the last device whose held row has been emitted.
    pub last_released: Option<Bytes>,
}

impl Sampling {
    /// Whether the processor must emit its held rows once no input is pending. Only a snapshot
    /// ends, so on any other topic they stay held.
    pub fn must_release(&self, is_snapshot: bool) -> bool {
        is_snapshot && self.held_rows > 0
    }
}
