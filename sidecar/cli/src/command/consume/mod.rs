//! `runnel consume`.

mod export;
mod flags;
mod origin;
mod poller;
mod printing;
mod uncommitted;

use anyhow::{Result, anyhow, ensure};
pub(super) use flags::Consume;
use poller::Poller;
use runnel_client::{Consumer, ConsumerOptions, Format, Reason};

use super::connection::Connection;
use crate::output::{Printer, SaveDir};

impl Consume {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        ensure!(
            self.save_dir.is_none() || !self.output.is_columnar(),
            "--save-dir saves TsFiles and prints their names; for Parquet or Arrow, leave it out and redirect stdout"
        );
        let mut options = ConsumerOptions::new(&self.group, &self.topics);
        options.name = self.consumer.clone().unwrap_or(options.name);
        options.format =
            Some(if self.save_dir.is_some() { Format::TsFile } else { Format::Records });
        if self.output.is_columnar() {
            options.max_poll_bytes = export::POLL_BYTES;
        }
        let save_dir = self.save_dir.as_deref().map(SaveDir::open).transpose()?;
        let consumer = connection.open().await?.consumer(options).await;
        let mut consumer = consumer.map_err(|error| match error.reason() {
            Reason::IncompatibleChange => {
                anyhow!("{error}; --save-dir is for TsFiles, and they need it")
            }
            _ => error.into(),
        })?;
        let outcome = self.consume(&mut consumer, save_dir).await;
        // What is left uncommitted was only looked at, or not reached, so it has not failed.
        consumer.release_and_close().await?;
        outcome
    }

    async fn consume(&self, consumer: &mut Consumer, save_dir: Option<SaveDir>) -> Result<()> {
        let poller = Poller::new()?;
        if let Some(to) = &self.seek {
            consumer.seek(to).await?;
        }
        match self.output.printer() {
            Printer::Text(printer) => {
                printing::print(self, consumer, poller, printer, save_dir).await
            }
            Printer::Columnar(file) => export::export(self, consumer, poller, file).await,
        }
    }
}
