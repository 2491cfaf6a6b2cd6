use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use runnel_client::Writer;
use runnel_model::{Name, StreamName};

use super::Connection;
use crate::{
    input::{self, Chunks, Format, Typist},
    output::note,
};

#[derive(Args)]
#[command(
    after_help = "Example: runnel write nyc.weather weather.csv --time-column time_hour --tags origin"
)]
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
    /// [default: jsonl if the input starts with "{", else csv]
    #[arg(long)]
    format: Option<Format>,
    /// What separates CSV cells: one character, or "tab" [default: whichever of , ; tab | fits]
    #[arg(long, value_name = "C", value_parser = delimiter)]
    delimiter: Option<u8>,
}

impl Write {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let (source, progress) = open(&self.file)?;
        let client = connection.open().await?;
        let stream = self.stream.to_string();
        let typist = Typist::new(client.describe(&stream).await?, self.time_column, self.tags);
        let chunks = input::read(progress.wrap_read(source), self.format, self.delimiter);

        let mut writer = client.writer();
        let sent = send_all(chunks, typist, &mut writer, &stream, &progress).await;
        // Even after a fault in the input, what was sent before it should be known to be stored.
        let outcome = writer.flush().await.map_err(anyhow::Error::from).and(sent);
        progress.finish_and_clear();
        match (outcome, writer.acknowledged_rows()) {
            (Ok(()), rows) => note(format_args!("wrote {rows} rows to {stream}")),
            (Err(error), 0) => return Err(error),
            (Err(error), rows) => {
                return Err(anyhow!("{error:#}\nthe first {rows} rows were written to {stream}"));
            }
        }
        Ok(())
    }
}

async fn send_all(
    mut chunks: Chunks,
    mut typist: Typist,
    writer: &mut Writer,
    stream: &str,
    progress: &ProgressBar,
) -> Result<()> {
    loop {
        let chunk = tokio::select! {
            chunk = chunks.next() => chunk?,
            failure = writer.failed() => return Err(failure.into()),
        };
        let Some(chunk) = chunk else { return Ok(()) };
        let batch = typist.batch(&chunk, |remark| progress.suspend(|| note(remark)))?;
        writer.send(stream, &batch).await?;
    }
}

/// The progress bar draws only on a terminal.
fn open(path: &Path) -> Result<(Box<dyn Read + Send>, ProgressBar)> {
    if path == Path::new("-") {
        let style = ProgressStyle::with_template("{bytes} read, {bytes_per_sec}")?;
        return Ok((Box::new(io::stdin()), ProgressBar::no_length().with_style(style)));
    }
    let file = File::open(path).with_context(|| format!("cannot read {path:?}"))?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let progress = ProgressBar::new(file.metadata()?.len()).with_style(style);
    Ok((Box::new(file), progress))
}

fn delimiter(text: &str) -> Result<u8> {
    if matches!(text, "tab" | r"\t") {
        return Ok(b'\t');
    }
    ensure!(text.len() == 1, "give one ASCII character, or \"tab\"");
    Ok(text.as_bytes()[0])
}
