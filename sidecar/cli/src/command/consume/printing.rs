//! Consuming as text or into a folder, where each poll is committed once it has left the process.

use std::time::Duration;

use anyhow::Result;
use runnel_client::{Consumer, Message};

use super::{Consume, origin::with_origin, polls::Polls, warn_if_stale};
use crate::output::{SaveDir, TextPrinter};

pub(super) async fn print(
    flags: &Consume,
    consumer: &mut Consumer,
    mut polls: Polls,
    printer: TextPrinter,
    save_dir: Option<SaveDir>,
) -> Result<()> {
    let mut sink = Sink { printer, save_dir, wanted_rows: flags.max_rows.unwrap_or(usize::MAX) };
    while sink.wanted_rows > 0
        && let Some(polled) = polls.next(consumer, flags.idle.unwrap_or(Duration::MAX)).await?
        && !polled.is_idle()
    {
        let taken = sink.take(&polled.messages)?;
        if !flags.no_commit {
            taken.commit(consumer).await?;
        }
    }
    Ok(())
}

struct Sink {
    printer: TextPrinter,
    save_dir: Option<SaveDir>,
    wanted_rows: usize,
}

/// What has left this process.
struct Taken<'a> {
    whole: &'a [Message],
    first_rows: Option<(&'a Message, u32)>,
}

impl Sink {
    fn take<'a>(&mut self, messages: &'a [Message]) -> Result<Taken<'a>> {
        let (mut whole, mut first_rows) = (0, None);
        while let Some(message) = messages.get(whole).filter(|_| self.wanted_rows > 0) {
            let rows = message.row_count().min(self.wanted_rows);
            self.wanted_rows -= rows;
            match &self.save_dir {
                Some(save_dir) => self.printer.print(&save_dir.save(message)?)?,
                None => self.printer.print(&with_origin(message)?.slice(0, rows))?,
            }
            match rows < message.row_count() && self.save_dir.is_none() {
                true => first_rows = Some((message, rows as u32)),
                false => whole += 1,
            }
        }
        self.save_dir.iter().try_for_each(SaveDir::sync)?;
        self.printer.flush()?;
        Ok(Taken { whole: &messages[..whole], first_rows })
    }
}

impl Taken<'_> {
    async fn commit(self, consumer: &mut Consumer) -> Result<()> {
        let mut outcome = consumer.commit(self.whole).await;
        if let Some((message, rows)) = self.first_rows {
            outcome = outcome.and(consumer.commit_first(message, rows).await);
        }
        warn_if_stale(outcome)
    }
}
