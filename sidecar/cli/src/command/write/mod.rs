//! `runnel write`.

mod dry_run;
mod flags;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use flags::InputFlags;
use runnel_client::{Client, Description, Reason, Writer};
use runnel_model::{StreamName, time};
use runnel_text::read::{Rules, Target};
use tokio::time::timeout;

use super::{Connection, resume::Token, stop_signal};
use crate::{
    input::{Feed, Input, Piece},
    output::note,
};

/// With more unanswered, a slow pipe's rows gather, which also keeps the token short.
const EARLY_BATCHES: usize = 8;
/// For the answers that are on their way when it is interrupted.
const LAST_WAIT: Duration = Duration::from_secs(1);
const DIFFERS: &str = "the input's first rows are not those that the --resume token was made for";

#[derive(Args)]
#[command(
    after_help = "Exits with 0 only when every row is stored. All of a file is checked before any of it is stored.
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
        self.resume.iter().try_for_each(|token| token.check(&self.stream))?;
        let input = Input::open(&self.file, self.flags.format()?)?;
        let stream = self.stream.to_string();
        if self.dry_run {
            return dry_run::run(input, &self.flags, &stream, connection).await;
        }
        let client = connection.open().await?;
        let rules = rules(&self.flags, target(client.describe(&stream).await?))?;
        let input = input.feed(rules, self.resume.iter().flat_map(Token::cuts).collect());
        let writer = self
            .resume
            .as_ref()
            .map_or_else(|| client.writer(), |token| client.resume_writer(token.checkpoint()));
        let token = self.resume.unwrap_or_else(|| Token::new(&self.stream, writer.checkpoint()));
        let mut load = Load { input, writer, token, stream };

        let outcome = tokio::select! {
            outcome = load.run(&client) => outcome,
            () = stop_signal()? => {
                let _ = timeout(LAST_WAIT, load.writer.flush()).await;
                Err(anyhow!("interrupted"))
            }
        };
        load.input.progress.finish_and_clear();
        load.token.advance(load.writer.checkpoint());
        let Load { token, stream, .. } = load;
        match outcome {
            Ok(()) => note(format_args!("wrote {} rows to {stream}", token.rows)),
            Err(error) if token.is_at_start() => return Err(error),
            Err(error) => {
                let (advice, rows) = (Connection::advice(&error), token.rows);
                return Err(anyhow!(
                    "{error:#}{advice}\nthe first {rows} rows were written to {stream}; to go on with the same input, add --resume {token}"
                ));
            }
        }
        Ok(())
    }
}

fn target(description: Description) -> Target {
    let Description { columns, precision, may_be_outdated, refuses_new_columns, input, .. } =
        description;
    Target { columns, precision, may_be_outdated, refuses_new_columns, defaults: input }
}

fn rules(flags: &InputFlags, target: Target) -> Result<Arc<Rules>> {
    Ok(Rules::new(flags.options(), target, time::now())?)
}

struct Load {
    input: Feed,
    writer: Writer,
    token: Token,
    stream: String,
}

impl Load {
    async fn run(&mut self, client: &Client) -> Result<()> {
        if !self.token.is_at_start() {
            self.pass_over_stored().await?;
            self.repeat_those_in_doubt().await?;
            self.token.skip_used_numbers();
            self.writer = client.resume_writer(self.token.checkpoint());
        }
        let sent = self.send_rest().await;
        // Even after a fault in the input, what was sent before it should be known to be stored.
        let flushed = self.writer.flush().await;
        self.token.advance(self.writer.checkpoint());
        if flushed.as_ref().is_err_and(|error| error.reason() == Reason::Invalid) {
            self.token.note_refusal();
        }
        flushed.map_err(anyhow::Error::from).and(sent)
    }

    async fn pass_over_stored(&mut self) -> Result<()> {
        let (mut rows, mut digest) = (0, 0);
        while rows < self.token.rows {
            let piece = self.input.next(|| false).await?.context(DIFFERS)?;
            (rows, digest) = (rows + piece.batch.num_rows() as u64, piece.digest);
        }
        ensure!((rows, digest) == (self.token.rows, self.token.digest), DIFFERS);
        Ok(())
    }

    async fn repeat_those_in_doubt(&mut self) -> Result<()> {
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

    /// Says whether there was a next piece.
    async fn send_next(&mut self) -> Result<bool> {
        let Self { input, writer, token, stream } = self;
        let piece = tokio::select! {
            piece = input.next(|| token.unanswered(writer.checkpoint()) < EARLY_BATCHES) => piece?,
            failure = writer.failed() => return Err(failure.into()),
        };
        let Some(Piece { batch, digest }) = piece else { return Ok(false) };
        token.advance(writer.checkpoint());
        ensure!(token.note_sending(batch.num_rows() as u64, digest), DIFFERS);
        writer.send(stream, &batch).await?;
        Ok(true)
    }
}
