//! Notices when a store has fallen quiet after many writes, and so is worth tidying.

use std::time::Duration;

use runnel_env::Instant;

/// Tidying writes 64 MB, so it is done only after a quarter of that has been written.
const MIN_BYTES_BETWEEN_TIDYING: u64 = 16 << 20;
/// The store still counts as quiet after this much, which the scrub and purges may write.
const MAX_QUIET_BYTES: u64 = 16 << 10;

/// Bytes are totals since the store was opened.
pub(crate) struct Quiet {
    needed: Duration,
    since: Instant,
    since_bytes: u64,
    tidied_bytes: u64,
}

impl Quiet {
    /// The store must be quiet for longer than batches take to settle, so that none is about to be repacked.
    pub(crate) fn new(now: Instant, settle_time: Duration) -> Self {
        Self { needed: settle_time * 5 / 4, since: now, since_bytes: 0, tidied_bytes: 0 }
    }

    pub(crate) fn is_time_to_tidy(&mut self, written_bytes: u64, now: Instant) -> bool {
        if written_bytes - self.since_bytes > MAX_QUIET_BYTES {
            self.since = now;
            self.since_bytes = written_bytes;
        }
        written_bytes - self.tidied_bytes >= MIN_BYTES_BETWEEN_TIDYING
            && now.saturating_duration_since(self.since) > self.needed
    }

    pub(crate) fn note_tidied(&mut self, written_bytes: u64) {
        self.tidied_bytes = written_bytes;
    }
}

#[cfg(test)]
mod tests {

    use runnel_env::Env;

    use super::*;

    #[test]
    fn a_store_is_tidied_once_after_many_writes_have_ended() {
        let start = Env::system().now();
        let mut quiet = Quiet::new(start, Duration::from_secs(45));
        let is_time = |quiet: &mut Quiet, megabytes: u64, seconds| {
            quiet.is_time_to_tidy(megabytes << 20, start + Duration::from_secs(seconds))
        };
        assert!(!is_time(&mut quiet, 1, 0) && !is_time(&mut quiet, 1, 100));
        assert!(!is_time(&mut quiet, 20, 101) && !is_time(&mut quiet, 21, 200));
        assert!(!is_time(&mut quiet, 21, 245));
        assert!(is_time(&mut quiet, 21, 260));
        quiet.note_tidied(85 << 20);
        assert!(!is_time(&mut quiet, 85, 262) && !is_time(&mut quiet, 85, 900));
    }
}
