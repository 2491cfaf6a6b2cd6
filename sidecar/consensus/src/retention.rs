//! Decides which applied entries are old enough to be purged.

use std::{collections::VecDeque, time::Duration};

use runnel_env::Instant;

/// An entry is old, whatever its age, once the node has written this much after it. Entries pin
/// their payloads, so otherwise a busy stream would take far more disk than its retention allows.
const MAX_RETAINED_BYTES: u64 = 256 << 20;

/// How far a replica and its node had come at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Checkpoint {
    pub(crate) at: Instant,
    /// The bytes that the node had written, for all its replicas.
    pub(crate) written_bytes: u64,
    pub(crate) applied_end: u64,
}

/// A replica's recent checkpoints, oldest first. Entries carry no time, so these date them.
#[derive(Default)]
pub(crate) struct LogRetention(VecDeque<Checkpoint>);

impl LogRetention {
    /// Adds the current checkpoint. Returns the index before which all entries are old, either by
    /// `max_age` or by the bytes that were written since.
    pub(crate) fn advance(&mut self, now: Checkpoint, max_age: Duration) -> u64 {
        let is_old = |checkpoint: &&Checkpoint| {
            now.at.saturating_duration_since(checkpoint.at) >= max_age
                || now.written_bytes.saturating_sub(checkpoint.written_bytes) >= MAX_RETAINED_BYTES
        };
        self.0.push_back(now);
        while self.0.get(1).filter(is_old).is_some() {
            self.0.pop_front();
        }
        self.0.front().filter(is_old).map_or(0, |checkpoint| checkpoint.applied_end)
    }
}

#[cfg(test)]
mod tests {
    use runnel_env::Env;

    use super::*;

    #[test]
    fn entries_become_old_by_time_or_by_the_bytes_written_after_them() {
        let start = Env::system().now();
        let mut retention = LogRetention::default();
        let mut advance = |seconds, written_bytes, applied_end, max_age_seconds| {
            let at = start + Duration::from_secs(seconds);
            let now = Checkpoint { at, written_bytes, applied_end };
            retention.advance(now, Duration::from_secs(max_age_seconds))
        };
        assert_eq!(advance(0, 0, 10, 60), 0);
        assert_eq!(advance(30, 0, 20, 60), 0);
        assert_eq!(advance(60, 1, 30, 60), 10);
        assert_eq!(advance(61, MAX_RETAINED_BYTES, 40, 60), 20);
        assert_eq!(advance(62, MAX_RETAINED_BYTES, 50, 0), 50);
    }
}
