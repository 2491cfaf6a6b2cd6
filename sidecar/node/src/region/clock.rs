use serde::{Deserialize, Serialize};

/// What one partition of a stage has learnt from outside its region. No figure ever goes back.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Clock {
    /// See [`runnel_language::Timing`].
    pub(crate) horizon: i64,
    /// The horizon before which no state is left.
    pub(crate) closed: i64,
    /// For a join with a table: the input position up to which the table is fit to be met.
    pub(crate) released: u64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { horizon: i64::MIN, closed: i64::MIN, released: 0 }
    }
}

impl Clock {
    pub(super) fn merged(self, other: Self) -> Self {
        Self {
            horizon: self.horizon.max(other.horizon),
            closed: self.closed.max(other.closed),
            released: self.released.max(other.released),
        }
    }
}
