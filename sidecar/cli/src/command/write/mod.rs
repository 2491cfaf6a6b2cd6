//! `runnel write`.

mod dry_run;
mod flags;
mod resume;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use flags::InputFlags;
use resume::Token;
use runnel_client::{Client, Reason, Writer};
use runnel_model::StreamName;
use tokio::time::timeout;

use super::{connection::Connection, signal::stop_signal};
use crate::{
    input::{BatchReader, Input, InputBatch},
    output::note,
};

/// A slow pipe's rows are sent as short batches only while fewer than this many are unacknowledged.
/// That also keeps the resume token short.
const MAX_EARLY_BATCHES: usize = 8;
/// How long an interrupted write waits for the acknowledgements that are on their way.
const INTERRUPT_GRACE: Duration = Duration::from_secs(1);
const DIFFERS: &str = "the input's first rows are not those that the --resume token was made for";

#[derive(Args)]
#[command(
    after_help = "Exits with 0 only when every row is stored or set aside. All of a file is checked before any of it is stored.
What a flag does not say is taken from the Stream's spec.input, or else found from the input.

Examples:
  runnel write plant.readings logger.csv --dry-run
  runnel write nyc.weather weather.csv --tags origin
  runnel write plant.meters export.csv --time-format '%d/%m/%Y %H:%M' --time-zone Europe/Berlin
  tail -f readings.jsonl | runnel write plant.readings --tags device"
)]
pub(crate) struct Write {
    /// The stream, which is made if it does not exist
    #[arg(value_name = "DB.TABLE")]
    stream: StreamName,
    /// The file, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    flags: InputFlags,
    /// Show the columns, their types, the time column and the first rows, and store nothing
    #[arg(long, conflicts_with = "resume")]
    dry_run: bool,
    /// Go on with the same input where a write that failed has stopped. That write has printed the token, which is for one use
    #[arg(long, value_name = "TOKEN")]
    resume: Option<Token>,
}

impl Write {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        self.stream.check_not_reserved()?;
        self.resume.iter().try_for_each(|token| token.check(&self.stream))?;
        let input = Input::open(&self.file, self.flags.format()?)?;
        let stream = self.stream.to_string();
        if self.dry_run {
            return dry_run::run(input, &self.flags, &stream, connection).await;
        }
        let client = connection.open().await?;
        let rules = self.flags.rules(client.describe(&stream).await?.into())?;
        let input = BatchReader::start(
            input,
            rules,
            self.resume.iter().flat_map(Token::boundaries).collect(),
        );
        let writer = self
            .resume
            .as_ref()
            .map_or_else(|| client.writer(), |token| client.resume_writer(token.checkpoint()));
        let token = self.resume.unwrap_or_else(|| Token::new(&self.stream, writer.checkpoint()));
        let mut load = Load { input, writer, token, stream };

        let outcome = tokio::select! {
            outcome = load.run(&client) => outcome,
            () = stop_signal()? => {
                let _ = timeout(INTERRUPT_GRACE, load.writer.flush()).await;
                Err(anyhow!("interrupted"))
            }
        };
        load.input.progress.finish_and_clear();
        load.token.advance(load.writer.checkpoint());
        load.token.set_aside_rows += load.writer.set_aside_rows();
        let Load { token, stream, .. } = load;
        match outcome {
            Ok(()) if token.set_aside_rows > 0 => note(format_args!(
                "wrote {} rows to {stream}, and set {} aside in {}",
                token.rows.saturating_sub(token.set_aside_rows),
                token.set_aside_rows,
                self.stream.rejected()
            )),
            Ok(()) => note(format_args!("wrote {} rows to {stream}", token.rows)),
            Err(error) if token.is_at_start() => return Err(error),
            Err(error) => {
                let advice = Connection::advice(&error);
                let rows = token.rows;
                return Err(anyhow!(
                    "{error:#}{advice}\nthe first {rows} rows were written to {stream}; to go on with the same input, add --resume {token}"
                ));
            }
        }
        Ok(())
    }
}

/// A write in progress.
struct Load {
    input: BatchReader,
    writer: Writer,
    token: Token,
    stream: String,
}

impl Load {
    async fn run(&mut self, client: &Client) -> Result<()> {
        if !self.token.is_at_start() {
            self.skip_stored_rows().await?;
            self.resend_batches_in_doubt().await?;
            self.token.skip_used_numbers();
            self.token.set_aside_rows += self.writer.set_aside_rows();
            self.writer = client.resume_writer(self.token.checkpoint());
        }
        let sent = self.send_rest().await;
        // Flush even after an error in the input, so that the rows before it are known to be
        // stored.
        let flushed = self.writer.flush().await;
        self.token.advance(self.writer.checkpoint());
        if flushed.as_ref().is_err_and(|error| error.reason() == Reason::Invalid) {
            self.token.note_refusal();
        }
        flushed.map_err(anyhow::Error::from).and(sent)
    }

    /// Reads past the rows that are already stored, and checks that they are the same rows.
    async fn skip_stored_rows(&mut self) -> Result<()> {
        let mut rows = 0;
        let mut digest = 0;
        while rows < self.token.rows {
            let next = self.input.next(|| false).await?.context(DIFFERS)?;
            rows += next.batch.num_rows() as u64;
            digest = next.digest;
        }
        ensure!((rows, digest) == (self.token.rows, self.token.digest), DIFFERS);
        Ok(())
    }

    async fn resend_batches_in_doubt(&mut self) -> Result<()> {
        while self.token.is_repeating() {
            ensure!(self.send_next().await?, DIFFERS);
        }
        self.writer.flush().await?;
        self.token.advance(self.writer.checkpoint());
        Ok(())
    }

    async fn send_rest(&mut self) -> Result<()> {
        while self.send_next().await? {}
        Ok(())
    }

    /// Sends the next batch, and returns whether there was one.
    async fn send_next(&mut self) -> Result<bool> {
        let Self { input, writer, token, stream } = self;
        let next = tokio::select! {
            next = input.next(|| token.unanswered(writer.checkpoint()) < MAX_EARLY_BATCHES) => next?,
            failure = writer.failed() => return Err(failure.into()),
        };
        let Some(InputBatch { batch, digest }) = next else { return Ok(false) };
        token.advance(writer.checkpoint());
        ensure!(token.note_sending(batch.num_rows() as u64, digest), DIFFERS);
        writer.send(stream, &batch).await?;
        Ok(true)
    }
}
