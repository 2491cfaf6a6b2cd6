//! The watermark of one partition of a stage. A [`Clock`] follows event time, and is not a wall
//! clock.

use serde::{Deserialize, Serialize};

/// What the stage's watermark coordinator, in `services/pipeline`, has told one partition of the
/// stage, and how far the partition has acted on it. No field ever goes back.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    /// The event time up to which windows may close. See [`runnel_language::WatermarkPolicy`].
    pub horizon: i64,
    /// The horizon up to which the stage has closed its windows and removed their state.
    pub closed: i64,
    /// For a join with a table: the input position up to which the stage may read, because the
    /// table has caught up that far.
    pub released: u64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { horizon: i64::MIN, closed: i64::MIN, released: 0 }
    }
}

impl Clock {
    pub(crate) fn merged(self, other: Self) -> Self {
        Self {
            horizon: self.horizon.max(other.horizon),
            closed: self.closed.max(other.closed),
            released: self.released.max(other.released),
        }
    }
}
