//! Polling until a snapshot ends or a signal comes.

use std::{pin::Pin, time::Duration};

use anyhow::Result;
use runnel_client::{Consumer, Gap, Polled};

use crate::{command::stop_signal, output::note};

/// How long a poll waits, whatever `--idle` says, for rows that are known to be on their way.
const LEAST_WAIT_FOR_MORE: Duration = Duration::from_millis(200);

pub(super) struct Polls {
    stop: Pin<Box<dyn Future<Output = ()>>>,
    more_soon: bool,
}

impl Polls {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { stop: Box::pin(stop_signal()?), more_soon: false })
    }

    /// None at the end, after which it must not be called again. It warns of lost rows.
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
        for Gap { topic, stream, partition, lost_rows, .. } in &polled.gaps {
            note(format_args!(
                "warning: retention removed {lost_rows} rows of {stream}, partition {partition}, before this group got them from topic {topic}"
            ));
        }
        Ok(Some(polled))
    }
}
