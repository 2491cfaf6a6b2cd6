use std::time::{Duration, Instant};

use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The attempts at one thing, from its first failure.
pub(crate) struct Retry {
    patience: Duration,
    failing_since: Option<Instant>,
}

impl Retry {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { patience, failing_since: None }
    }

    /// Pauses before another attempt, or gives `error` back if there should be none.
    pub(crate) async fn after(&mut self, error: Error) -> Result<()> {
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        if !matches!(error, Error::Unreachable { .. }) || failing_for >= self.patience {
            return Err(error);
        }
        tokio::time::sleep((failing_for / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
        Ok(())
    }

    pub(crate) fn succeeded(&mut self) {
        self.failing_since = None;
    }
}
