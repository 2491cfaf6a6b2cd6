use std::time::{Duration, Instant};

use crate::{Error, Reason, Result, authorization::Authorization};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The attempts at one thing, from its first failure.
pub(crate) struct Retry {
    patience: Duration,
    authorization: Authorization,
    failing_since: Option<Instant>,
}

impl Retry {
    pub(crate) fn new(patience: Duration, authorization: Authorization) -> Self {
        Self { patience, authorization, failing_since: None }
    }

    /// Pauses before another attempt, or gives `error` back if there should be none.
    pub(crate) async fn after(&mut self, error: Error) -> Result<()> {
        let is_first = self.failing_since.is_none();
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        match error.reason() {
            _ if failing_for >= self.patience => return Err(error),
            Reason::Unavailable => {
                tokio::time::sleep((failing_for / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
            }
            // The call may be older than the password that is in the file now.
            Reason::Unauthenticated if self.authorization.may_be_rotating() && is_first => {}
            Reason::Unauthenticated if self.authorization.may_be_rotating() => {
                self.authorization.await_new_password().await;
            }
            _ => return Err(error),
        }
        Ok(())
    }

    pub(crate) fn succeeded(&mut self) {
        self.failing_since = None;
        self.authorization.note_accepted();
    }
}
