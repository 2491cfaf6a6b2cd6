use std::time::{Duration, Instant};

use runnel_proto::Reason;

use crate::{
    authorization::Authorization,
    error::{Error, Result},
};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The backoff of one operation. Pauses grow with the time since its first failure.
pub(crate) struct Retry {
    timeout: Duration,
    authorization: Authorization,
    failing_since: Option<Instant>,
}

impl Retry {
    pub(crate) fn new(timeout: Duration, authorization: Authorization) -> Self {
        Self { timeout, authorization, failing_since: None }
    }

    /// Pauses before the next attempt, or returns `error` if it should not be retried.
    pub(crate) async fn after(&mut self, error: Error) -> Result<()> {
        let is_first = self.failing_since.is_none();
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        match error.reason() {
            _ if failing_for >= self.timeout => return Err(error),
            Reason::Unavailable => {
                tokio::time::sleep((failing_for / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
            }
            // Retry once at once, since the file may have changed after the call was sent.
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
