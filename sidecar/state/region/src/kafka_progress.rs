//! How far a Kafka group has come in a partition.

use serde::{Deserialize, Serialize};

use crate::log::Log;

/// An offset that a Kafka group has committed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CommittedOffset {
    /// The offset as the group gave it, even if no row has it.
    pub offset: i64,
    pub metadata: String,
    /// The position of the first row at or after the offset.
    pub position: u64,
    /// When it was committed.
    pub nanos: i64,
}

/// A Kafka group's last committed offset in a partition, and counts of the rows before it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KafkaProgress {
    pub last: CommittedOffset,
    /// The rows that were still readable when a commit passed them.
    pub committed_rows: u64,
    /// The rows that had expired when a commit passed them.
    settled_lost_rows: u64,
}

impl KafkaProgress {
    /// The progress after the group has committed `last`.
    pub(crate) fn after(earlier: Option<&Self>, last: CommittedOffset, log: Log) -> Self {
        let committed = earlier.map_or(0, |earlier| earlier.committed_rows);
        let lost = earlier.map_or(0, |earlier| earlier.settled_lost_rows);
        let oldest = log.first_readable();
        let from = earlier.map_or(oldest, |earlier| earlier.last.position);
        Self {
            committed_rows: committed + last.position.saturating_sub(from.max(oldest)),
            settled_lost_rows: lost + last.position.min(oldest).saturating_sub(from),
            last,
        }
    }

    /// The first position that is readable and not committed. `progress` is `None` for a group that
    /// has committed nothing.
    pub fn first_pending(progress: Option<&Self>, log: Log) -> u64 {
        progress.map_or(0, |progress| progress.last.position).max(log.first_readable())
    }

    /// The rows that expired before the group committed them.
    pub fn lost_rows(&self, log: Log) -> u64 {
        self.settled_lost_rows + log.first_readable().saturating_sub(self.last.position)
    }
}
