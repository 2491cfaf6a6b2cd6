//! Runs a forwarder, and drains it when it is told to stop.

use std::time::Duration;

use runnel_error::{Result, error};
use tokio::time::timeout_at;

use crate::forwarder::Forwarder;

const DRAIN_REPORT_INTERVAL: Duration = Duration::from_secs(2);

impl Forwarder {
    /// Forwards until `stop` has ended and the buffer is drained. Fails if the disk does.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            failure = self.sender.run() => failure,
            failure = self.buffer.clone().run_cleanup() => failure,
            outcome = async { stop.await; self.drain().await } => outcome,
        }
    }

    async fn drain(&self) -> Result<()> {
        self.buffer.close();
        let deadline = self.settings.env.now() + self.settings.drain_timeout;
        let data = &self.settings.data;
        // The rows that remain are logged at intervals, because SIGKILL may come before the
        // deadline.
        let mut figures = self.figures().await?;
        loop {
            let [waiting, set_aside] =
                [figures.waiting, figures.set_aside].map(|tally| tally.unwrap_or_default().rows);
            if waiting + set_aside > 0 {
                tracing::warn!(
                    waiting,
                    set_aside,
                    ?data,
                    "stopping, with rows that are only in the data folder"
                );
            }
            let next = deadline.min(self.settings.env.now() + DRAIN_REPORT_INTERVAL);
            let is_drained = timeout_at(next, self.buffer.until_drained()).await.is_ok();
            figures = self.figures().await?;
            if is_drained || next == deadline {
                break;
            }
        }
        match figures.waiting.filter(|tally| tally.batches > 0) {
            None => Ok(()),
            Some(waiting) => Err(error!(
                Unavailable,
                "{} rows have not been forwarded, and are only in {data:?}: {}",
                waiting.rows,
                figures.problem.as_deref().unwrap_or("the time to drain ran out")
            )),
        }
    }
}
