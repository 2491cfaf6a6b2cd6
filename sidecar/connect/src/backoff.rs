//! The pauses between attempts.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Each pause is twice as long as the last.
#[derive(Default)]
pub(crate) struct Backoff {
    last: Duration,
}

impl Backoff {
    /// Pauses for no less than `requested`.
    pub(crate) async fn pause(&mut self, requested: Duration) {
        self.last = (self.last * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        tokio::time::sleep(self.last.max(requested)).await;
    }
}
