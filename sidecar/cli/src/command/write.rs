use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use runnel_client::{Client, Description, Reason, Writer};
use runnel_formats::read::{Roles, Target, Typist};
use runnel_model::{Name, StreamName};
use tokio::time::timeout;

use super::{Connection, resume::Token, stop_signal};
use crate::{
    input::{Format, Input, Piece, Rows},
    output::note,
};

/// With more unanswered, a slow pipe's rows gather, which also keeps the token short.
const EARLY_BATCHES: usize = 8;
/// For the answers that are on their way when it is interrupted.
const LAST_WAIT: Duration = Duration::from_secs(1);
const DIFFERS: &str = "the input's first rows are not those that the --resume token was made for";

#[derive(Args)]
#[command(after_help = "Exits with 0 only when every row is stored.

Examples:
  runnel write nyc.weather weather.csv --time-column time_hour --tags origin
  tail -f readings.jsonl | runnel write plant.readings --tags device")]
pub(crate) struct Write {
    /// The stream, which is made if it does not exist
    #[arg(value_name = "DB.TABLE")]
    stream: StreamName,
    /// The file, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The column with each row's time [default: event_time, time or timestamp; else the time of arrival]
    #[arg(long, value_name = "NAME")]
    time_column: Option<Name>,
    /// The columns that identify a device
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tags: Vec<Name>,
    /// jsonl also reads a JSON array [default: whichever the input starts like]
    #[arg(long)]
    format: Option<Format>,
    /// What separates CSV cells: one character, or "tab" [default: whichever of , ; tab | fits]
    #[arg(long, value_name = "C", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// Go on with the same input where a write that failed has stopped. That write has printed the token, which is for one use
    #[arg(long, value_name = "TOKEN")]
    resume: Option<Token>,
}

impl Write {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        self.resume.iter().try_for_each(|token| token.check(&self.stream))?;
        let input = Input::open(
            &self.file,
            self.format,
            self.delimiter,
            self.resume.iter().flat_map(Token::cuts).collect(),
        )?;
        let (client, stream) = (connection.open().await?, self.stream.to_string());
        let Description { columns, precision, may_be_outdated, .. } =
            client.describe(&stream).await?;
        let typist = Typist::new(
            Target { columns, precision, may_be_outdated },
            Roles { time_column: self.time_column, tags: self.tags },
        );
        let writer = self
            .resume
            .as_ref()
            .map_or_else(|| client.writer(), |token| client.resume_writer(token.checkpoint()));
        let token = self.resume.unwrap_or_else(|| Token::new(&self.stream, writer.checkpoint()));
        let mut load = Load { input, typist, writer, token, stream };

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

struct Load {
    input: Input,
    typist: Typist,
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
            (rows, digest) = (rows + piece.row_count, piece.digest);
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
        let Self { input, typist, writer, token, stream } = self;
        let piece = tokio::select! {
            piece = input.next(|| token.unanswered(writer.checkpoint()) < EARLY_BATCHES) => piece?,
            failure = writer.failed() => return Err(failure.into()),
        };
        let Some(Piece { rows, row_count, digest }) = piece else { return Ok(false) };
        let remark = |remark| input.progress.suspend(|| note(remark));
        let batch = match rows {
            Rows::Text(chunk) => typist.batch(&chunk, &remark)?,
            Rows::Typed(batch) => typist.cast(&batch, &remark)?,
        };
        token.advance(writer.checkpoint());
        ensure!(token.note_sending(row_count, digest), DIFFERS);
        writer.send(stream, &batch).await?;
        Ok(true)
    }
}

fn delimiter(text: &str) -> Result<u8> {
    if matches!(text, "tab" | r"\t") {
        return Ok(b'\t');
    }
    ensure!(text.len() == 1, "give one ASCII character, or \"tab\"");
    Ok(text.as_bytes()[0])
}
