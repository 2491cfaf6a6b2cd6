//! Polls until a snapshot ends or a signal comes, and warns of lost rows and stale commits.

use std::{pin::Pin, time::Duration};

use anyhow::Result;
use runnel_client::{Consumer, Gap, Polled, Reason};

use crate::{command::signal::stop_signal, output::note};

/// The shortest wait for rows that are known to be on their way, even if `--idle` is shorter.
const LEAST_WAIT_FOR_MORE: Duration = Duration::from_millis(200);

pub(super) struct Poller {
    stop: Pin<Box<dyn Future<Output = ()>>>,
    more_soon: bool,
}

impl Poller {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { stop: Box::pin(stop_signal()?), more_soon: false })
    }

    /// Polls once. It returns `None` at the end, and must not be called again after that.
    pub(super) async fn next(
        &mut self,
        consumer: &mut Consumer,
        wait: Duration,
    ) -> Result<Option<Polled>> {
        let wait = if self.more_soon { wait.max(LEAST_WAIT_FOR_MORE) } else { wait };
        let polled = tokio::select! {
            polled = consumer.poll(wait) => polled?,
            () = &mut self.stop => None,
        };
        let Some(polled) = polled else { return Ok(None) };
        self.more_soon = polled.more_soon;
        polled.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        for Gap { topic, stream, partition, lost_rows, .. } in &polled.gaps {
            note(format_args!(
                "warning: retention removed {lost_rows} rows of {stream}, partition {partition}, before this group got them from topic {topic}"
            ));
        }
        Ok(Some(polled))
    }
}

/// Turns a stale commit into a warning. After another member's seek, the consumer just continues
/// from the new position. If it has been replaced, its next poll fails.
pub(super) fn warn_if_stale(commit: runnel_client::Result<()>) -> Result<()> {
    match commit {
        Err(error) if error.reason() == Reason::Stale => {
            note(format_args!("warning: not committed: {error}"));
            Ok(())
        }
        outcome => Ok(outcome?),
    }
}
