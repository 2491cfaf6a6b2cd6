//! Files as people save them, turned into batches.
//!
//! ```text
//! bytes ──delimited, json──► records of text ──Chunks──► columns of text ──Typist──► a batch
//! ```

mod delimited;
mod guess;
mod json;
mod typist;

use std::{
    io::{BufRead, BufReader, Cursor, Read},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use indexmap::IndexMap;
use runnel_model::{Name, limits};
use tokio::{sync::mpsc, time::Instant};
pub(crate) use typist::Typist;

const CHUNK_ROWS: usize = 8_192;
const CHUNK_BYTES: usize = 1 << 20;
/// How long a row waits for others, so that a slow pipe's rows are sent promptly.
const LINGER: Duration = Duration::from_millis(200);
const QUEUED_RECORDS: usize = 256;
const SAMPLE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Csv,
    Jsonl,
}

#[derive(Debug, Clone)]
enum Cell {
    Empty,
    /// Text that may spell a value of any type.
    Plain(String),
    /// A JSON string, which is never taken for a number in a new column.
    Quoted(String),
}

struct Record {
    line: u64,
    names: Arc<[Name]>,
    cells: Vec<Cell>,
}

/// Some records, by column.
#[derive(Default)]
pub(crate) struct Chunk {
    lines: Vec<u64>,
    columns: IndexMap<Name, Vec<Cell>>,
    bytes: usize,
}

impl Chunk {
    fn push(&mut self, Record { line, names, cells }: Record) -> Result<()> {
        let row = self.lines.len();
        for (name, cell) in names.iter().zip(cells) {
            self.bytes += cell.text().map_or(0, str::len);
            let column = self.columns.entry(name.clone()).or_default();
            ensure!(column.len() <= row, "line {line}: column {name:?} appears twice");
            column.resize(row, Cell::Empty);
            column.push(cell);
        }
        ensure!(
            self.columns.len() <= limits::COLUMNS,
            "line {line}: over the limit of {} columns",
            limits::COLUMNS
        );
        self.lines.push(line);
        Ok(())
    }
}

impl Cell {
    fn text(&self) -> Option<&str> {
        match self {
            Self::Empty => None,
            Self::Plain(text) | Self::Quoted(text) => Some(text),
        }
    }
}

pub(crate) struct Chunks(mpsc::Receiver<Result<Record>>);

impl Chunks {
    pub(crate) async fn next(&mut self) -> Result<Option<Chunk>> {
        let Some(first) = self.0.recv().await else { return Ok(None) };
        let mut chunk = Chunk::default();
        chunk.push(first?)?;
        let deadline = Instant::now() + LINGER;
        while chunk.lines.len() < CHUNK_ROWS && chunk.bytes < CHUNK_BYTES {
            let Ok(Some(record)) = tokio::time::timeout_at(deadline, self.0.recv()).await else {
                break;
            };
            chunk.push(record?)?;
        }
        chunk.columns.values_mut().for_each(|column| column.resize(chunk.lines.len(), Cell::Empty));
        Ok(Some(chunk))
    }
}

/// Reads on a thread of its own, since a pipe may block for any length of time.
pub(crate) fn read(
    source: impl Read + Send + 'static,
    format: Option<Format>,
    delimiter: Option<u8>,
) -> Chunks {
    let (sender, receiver) = mpsc::channel(QUEUED_RECORDS);
    thread::spawn(move || {
        let emit = |record| sender.blocking_send(Ok(record)).ok().context("the write has ended");
        if let Err(error) = parse(source, format, delimiter, emit) {
            // If the write has ended, it has an error of its own.
            let _ = sender.blocking_send(Err(error));
        }
    });
    Chunks(receiver)
}

fn parse(
    source: impl Read,
    format: Option<Format>,
    delimiter: Option<u8>,
    emit: impl Fn(Record) -> Result<()>,
) -> Result<()> {
    let mut source = BufReader::with_capacity(SAMPLE_BYTES, source);
    let sample = sample(&mut source).context("cannot read the input")?;
    let format = match (sample.trim_ascii_start(), format) {
        ([0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, ..] | [0, ..], _) => {
            bail!("the input is not UTF-8, but perhaps UTF-16; save it as UTF-8")
        }
        ([b'P', b'A', b'R', b'1', ..], _) => {
            bail!("the input is Parquet; this version reads CSV and JSON Lines")
        }
        (_, Some(format)) => format,
        ([b'{', ..], None) => Format::Jsonl,
        ([b'[', rest @ ..], None) if rest.trim_ascii_start().starts_with(b"{") => Format::Jsonl,
        (_, None) => Format::Csv,
    };
    let delimiter = match format {
        Format::Csv => Some(delimiter.unwrap_or_else(|| delimited::find_delimiter(&sample))),
        Format::Jsonl if delimiter.is_some() => {
            bail!("--delimiter is for CSV, and the input is JSON Lines")
        }
        Format::Jsonl => None,
    };
    let whole = Cursor::new(sample).chain(source);
    match delimiter {
        Some(delimiter) => delimited::parse(whole, delimiter, emit),
        None => json::parse(whole, emit),
    }
}

/// The first line, and whatever more has already arrived, without a byte-order mark.
fn sample(source: &mut BufReader<impl Read>) -> std::io::Result<Vec<u8>> {
    let mut sample = Vec::new();
    source.take(SAMPLE_BYTES as u64).read_until(b'\n', &mut sample)?;
    sample.extend(source.buffer());
    source.consume(source.buffer().len());
    Ok(sample.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&sample).to_vec())
}
