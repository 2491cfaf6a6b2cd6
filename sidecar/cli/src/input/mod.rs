//! The input of `runnel write`, in pieces of bounded size. It is read on a thread of its own, since a
//! pipe may block for any length of time.

mod parquet;
mod text;

use std::{
    fs::File,
    io::{self, Cursor, Read},
    os::fd::AsFd,
    path::Path,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatch;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use runnel_formats::read::{self, Chunk};
use text::Cutter;
use tokio::{sync::mpsc, time::timeout};

use crate::output::note;

/// How long a pipe's row waits for others.
const LINGER: Duration = Duration::from_millis(200);
const PARQUET_MAGIC: &[u8] = b"PAR1";

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    #[value(alias = "tsv")]
    Csv,
    #[value(alias = "json")]
    Jsonl,
    Parquet,
}

pub(crate) enum Rows {
    Text(Chunk),
    Typed(RecordBatch),
}

pub(crate) struct Piece {
    pub(crate) rows: Rows,
    pub(crate) row_count: u64,
    /// Of the input up to the piece's end.
    pub(crate) digest: u64,
}

/// None marks the end, so that a reader that has died is not taken for one that has finished.
type Sender = mpsc::Sender<Result<Option<Piece>>>;

pub(crate) struct Input {
    pieces: mpsc::Receiver<Result<Option<Piece>>>,
    cutter: Arc<Mutex<Cutter>>,
    is_pipe: bool,
    /// It draws only on a terminal.
    pub(crate) progress: ProgressBar,
}

impl Input {
    /// Pieces end after each of `cuts` rows. Between the first and the last of these, they end nowhere else.
    pub(crate) fn open(
        path: &Path,
        format: Option<Format>,
        delimiter: Option<u8>,
        cuts: Vec<u64>,
    ) -> Result<Self> {
        ensure!(
            delimiter.is_none() || matches!(format, None | Some(Format::Csv)),
            "--delimiter is for CSV only"
        );
        let file = match path == Path::new("-") {
            true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            false => File::open(path),
        };
        let file = file.with_context(|| format!("cannot read {path:?}"))?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "{path:?} is a folder; name one file");
        let progress = match metadata.is_file() {
            true => ProgressBar::new(metadata.len()).with_style(ProgressStyle::with_template(
                "{wide_bar} {bytes}/{total_bytes}, {eta} left",
            )?),
            false => ProgressBar::no_length()
                .with_style(ProgressStyle::with_template("{bytes} read, {bytes_per_sec}")?),
        };

        let (sender, pieces) = mpsc::channel(1);
        let input = Self {
            pieces,
            cutter: Arc::new(Mutex::new(Cutter::new(cuts))),
            is_pipe: !metadata.is_file(),
            progress,
        };
        let (cutter, progress) = (input.cutter.clone(), input.progress.clone());
        thread::spawn(move || {
            let outcome = read(file, format, delimiter, &cutter, &progress, &sender);
            let _ = sender.blocking_send(outcome.map(|()| None));
        });
        Ok(input)
    }

    /// While `is_wanted_early` says so, a slow pipe's rows come without waiting for a full piece.
    pub(crate) async fn next(
        &mut self,
        is_wanted_early: impl Fn() -> bool,
    ) -> Result<Option<Piece>> {
        loop {
            if let Ok(piece) = timeout(LINGER, self.pieces.recv()).await {
                return piece.context("the input cannot be read: it is damaged")?;
            }
            // The reader sends under the lock, so nothing is overtaken.
            if let Some(mut cutter) = self.cutter.try_lock()
                && self.is_pipe
                && self.pieces.is_empty()
                && is_wanted_early()
                && let Some(piece) = cutter.cut_early()
            {
                return Ok(Some(piece));
            }
        }
    }
}

fn read(
    file: File,
    format: Option<Format>,
    delimiter: Option<u8>,
    cutter: &Mutex<Cutter>,
    progress: &ProgressBar,
    sender: &Sender,
) -> Result<()> {
    let mut start = Vec::new();
    (&file)
        .take(PARQUET_MAGIC.len() as u64)
        .read_to_end(&mut start)
        .context("cannot read the input")?;
    let format = match format.or(delimiter.map(|_| Format::Csv)) {
        Some(Format::Csv) => Some(read::Format::Csv(delimiter)),
        Some(Format::Jsonl) => Some(read::Format::Json),
        None if start != PARQUET_MAGIC => None,
        None | Some(Format::Parquet) => return parquet::read(&start, file, progress, sender),
    };
    let remark = |remark| progress.suspend(|| note(remark));
    text::read(progress.wrap_read(Cursor::new(start).chain(file)), format, cutter, &remark, sender)
}
