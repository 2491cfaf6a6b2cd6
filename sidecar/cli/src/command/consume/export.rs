//! Consumes into one Parquet or Arrow file. Nothing is committed until the file is complete.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use itertools::Itertools;
use runnel_client::{Consumer, Message};

use super::{
    flags::Consume,
    origin::{no_rows, with_origin},
    poller::{Poller, warn_if_stale},
    uncommitted::Uncommitted,
};
use crate::output::{ColumnarFile, note};

/// Polls are large because each adds uncommitted ranges, of which a subscription may have only a
/// limited number.
pub(super) const POLL_BYTES: u32 = 8 << 20;
/// Keeps a commit far below the limit on a request's size.
const RECEIPTS_PER_COMMIT: usize = 1_024;
const NOTHING_COMMITTED: &str = "the file is not whole, and nothing was committed";

pub(super) async fn export(
    flags: &Consume,
    consumer: &mut Consumer,
    poller: Poller,
    file: ColumnarFile,
) -> Result<()> {
    let mut export = Export {
        file,
        uncommitted: Uncommitted::default(),
        first_rows: None,
        wanted_rows: flags.max_rows.unwrap_or(usize::MAX),
        shows_count: flags.delivery_count,
    };
    let idle = flags.idle.unwrap_or(Duration::MAX);
    export.fill(consumer, poller, idle).await.context(NOTHING_COMMITTED)?;
    let Export { file, uncommitted, first_rows, .. } = export;
    file.finish().context(NOTHING_COMMITTED)?;
    if flags.no_commit {
        return Ok(());
    }
    commit(consumer, uncommitted, first_rows)
        .await
        .context("keep the file, which is whole; the group may get some of its rows again")
}

struct Export {
    file: ColumnarFile,
    uncommitted: Uncommitted,
    /// The message that `--max-rows` cut short, and how many of its rows were written.
    first_rows: Option<(Message, u32)>,
    wanted_rows: usize,
    shows_count: bool,
}

impl Export {
    async fn fill(
        &mut self,
        consumer: &mut Consumer,
        mut poller: Poller,
        idle: Duration,
    ) -> Result<()> {
        // Redelivered messages do not reset the `--idle` timer, or it might never run out.
        let mut idle_since = Instant::now();
        let mut is_catching_up = false;
        while self.wanted_rows > 0 {
            if let Some(cause) = self.uncommitted.reason_to_commit() {
                note(format_args!("warning: the file ends early, since {cause}"));
                break;
            }
            // After redelivered messages, poll without waiting, to find out whether new rows are
            // queued behind them.
            let wait = match is_catching_up {
                true => Duration::ZERO,
                false => idle.saturating_sub(idle_since.elapsed()),
            };
            let Some(polled) = poller.next(consumer, wait).await? else { break };
            if polled.is_idle() && !is_catching_up {
                break;
            }
            let has_new_rows = self.write(&polled.messages)?;
            if has_new_rows {
                idle_since = Instant::now();
            }
            is_catching_up = !has_new_rows && !polled.messages.is_empty();
        }
        if self.uncommitted.is_empty() && self.first_rows.is_none() {
            self.file.write(&no_rows(self.shows_count)?)?;
        }
        Ok(())
    }

    /// Writes the messages that the file does not have yet, and returns whether it wrote any in
    /// full.
    fn write(&mut self, messages: &[Message]) -> Result<bool> {
        let mut written = Vec::new();
        for message in messages {
            if self.wanted_rows == 0 || self.uncommitted.note_if_repeat(&message.receipt()) {
                continue;
            }
            let rows = message.row_count().min(self.wanted_rows);
            self.wanted_rows -= rows;
            self.file
                .write(&with_origin(message, self.shows_count)?.slice(0, rows))
                .with_context(|| format!("at rows of {}", message.stream))?;
            match rows < message.row_count() {
                true => self.first_rows = Some((message.clone(), rows as u32)),
                false => written.push(message),
            }
        }
        let partitions = written.iter().map(|new| (&new.topic, &new.stream, new.partition));
        self.uncommitted.end_poll(
            written.iter().map(|message| message.receipt()),
            partitions.unique().count(),
            messages.is_empty(),
        );
        Ok(!written.is_empty())
    }
}

async fn commit(
    consumer: &mut Consumer,
    uncommitted: Uncommitted,
    first_rows: Option<(Message, u32)>,
) -> Result<()> {
    // An empty commit acknowledges the gaps, even if no message came.
    warn_if_stale(consumer.commit(&[]).await)?;
    for receipts in uncommitted.into_receipts().chunks(RECEIPTS_PER_COMMIT) {
        warn_if_stale(consumer.commit_receipts(receipts).await)?;
    }
    if let Some((message, rows)) = first_rows {
        warn_if_stale(consumer.commit_first(&message, rows).await)?;
    }
    Ok(())
}
