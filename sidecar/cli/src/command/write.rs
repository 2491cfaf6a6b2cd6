use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use runnel_client::{Description, Writer};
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
    /// Go on with the same input where a write that failed has stopped. That write has printed the token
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
            outcome = load.run() => outcome,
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
    async fn run(&mut self) -> Result<()> {
        self.pass_over_stored().await?;
        let sent = self.send_all().await;
        // Even after a fault in the input, what was sent before it should be known to be stored.
        self.writer.flush().await.map_err(anyhow::Error::from).and(sent)
    }

    async fn pass_over_stored(&mut self) -> Result<()> {
        let (mut rows, mut digest) = (0, 0);
        let differs = || {
            format!(
                "the input's first {} rows are not those that the --resume token was made for",
                self.token.rows
            )
        };
        while rows < self.token.rows {
            let piece = self.input.next(|| false).await?.with_context(differs)?;
            (rows, digest) = (rows + piece.row_count, piece.digest);
        }
        ensure!((rows, digest) == (self.token.rows, self.token.digest), differs());
        Ok(())
    }

    async fn send_all(&mut self) -> Result<()> {
        let Self { input, typist, writer, token, stream } = self;
        loop {
            let piece = tokio::select! {
                piece = input.next(|| token.unanswered(writer.checkpoint()) < EARLY_BATCHES) => piece?,
                failure = writer.failed() => return Err(failure.into()),
            };
            let Some(Piece { rows, row_count, digest }) = piece else { return Ok(()) };
            let remark = |remark| input.progress.suspend(|| note(remark));
            let batch = match rows {
                Rows::Text(chunk) => typist.batch(&chunk, &remark)?,
                Rows::Typed(batch) => typist.cast(&batch, &remark)?,
            };
            token.advance(writer.checkpoint());
            token.note_sending(row_count, digest);
            writer.send(stream, &batch).await?;
        }
    }
}

fn delimiter(text: &str) -> Result<u8> {
    if matches!(text, "tab" | r"\t") {
        return Ok(b'\t');
    }
    ensure!(text.len() == 1, "give one ASCII character, or \"tab\"");
    Ok(text.as_bytes()[0])
}
