//! Consumes as text or into a folder. Each poll is committed once its rows have been printed or
//! saved.

use std::time::Duration;

use anyhow::Result;
use runnel_client::{Consumer, Message};

use super::{
    flags::Consume,
    origin::with_origin,
    poller::{Poller, warn_if_stale},
};
use crate::output::{SaveDir, TextPrinter};

pub(super) async fn print(
    flags: &Consume,
    consumer: &mut Consumer,
    mut poller: Poller,
    printer: TextPrinter,
    save_dir: Option<SaveDir>,
) -> Result<()> {
    let mut sink = Sink {
        printer,
        save_dir,
        wanted_rows: flags.max_rows.unwrap_or(usize::MAX),
        shows_count: flags.delivery_count,
    };
    while sink.wanted_rows > 0
        && let Some(polled) = poller.next(consumer, flags.idle.unwrap_or(Duration::MAX)).await?
        && !polled.is_idle()
    {
        let written = sink.write(&polled.messages)?;
        if !flags.no_commit {
            written.commit(consumer).await?;
        }
    }
    Ok(())
}

struct Sink {
    printer: TextPrinter,
    save_dir: Option<SaveDir>,
    wanted_rows: usize,
    shows_count: bool,
}

/// What has been printed or saved, and so may be committed.
struct Written<'a> {
    whole: &'a [Message],
    /// The message that `--max-rows` cut short, and how many of its rows were printed.
    first_rows: Option<(&'a Message, u32)>,
}

impl Sink {
    fn write<'a>(&mut self, messages: &'a [Message]) -> Result<Written<'a>> {
        let mut whole = 0;
        let mut first_rows = None;
        while let Some(message) = messages.get(whole).filter(|_| self.wanted_rows > 0) {
            let rows = message.row_count().min(self.wanted_rows);
            self.wanted_rows -= rows;
            match &self.save_dir {
                Some(save_dir) => self.printer.print(&save_dir.save(message)?)?,
                None => {
                    self.printer.print(&with_origin(message, self.shows_count)?.slice(0, rows))?
                }
            }
            match rows < message.row_count() && self.save_dir.is_none() {
                true => first_rows = Some((message, rows as u32)),
                false => whole += 1,
            }
        }
        self.save_dir.iter().try_for_each(SaveDir::sync)?;
        self.printer.flush()?;
        Ok(Written { whole: &messages[..whole], first_rows })
    }
}

impl Written<'_> {
    async fn commit(self, consumer: &mut Consumer) -> Result<()> {
        let mut outcome = consumer.commit(self.whole).await;
        if let Some((message, rows)) = self.first_rows {
            outcome = outcome.and(consumer.commit_first(message, rows).await);
        }
        warn_if_stale(outcome)
    }
}
