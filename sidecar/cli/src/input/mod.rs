//! The input of `runnel write`.
//!
//! ```text
//! Input ──first bytes──► Source ──on a thread──► chunks ──Feed──► batches
//! ```

mod cutter;
mod feed;
mod parquet;
mod source;
mod typed;

use std::{fs::File, io, os::fd::AsFd, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
pub(crate) use feed::{Feed, Piece};
use indicatif::{ProgressBar, ProgressStyle};
use runnel_text::read::{self, Rules};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Format {
    /// CSV or JSON, perhaps in gzip.
    Text(Option<read::Format>),
    Parquet,
    /// An IPC file or stream.
    Arrow,
    TsFile,
}

/// A file or a pipe that is open, and of which nothing has been read.
pub(crate) struct Input {
    file: File,
    format: Option<Format>,
    is_pipe: bool,
    /// It draws only on a terminal.
    progress: ProgressBar,
}

impl Input {
    pub(crate) fn open(path: &Path, format: Option<Format>) -> Result<Self> {
        let file = match path == Path::new("-") {
            true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            false => File::open(path),
        };
        let file = file.with_context(|| format!("cannot read {path:?}"))?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "{path:?} is a folder; name one file");
        // The files in /proc claim to be empty, and differ each time that they are read.
        let is_pipe = !metadata.is_file() || metadata.len() == 0;
        let (length, template) = match is_pipe {
            true => (None, "{bytes} read, {bytes_per_sec}"),
            false => (Some(metadata.len()), "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left"),
        };
        let progress = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
        Ok(Self {
            file,
            format,
            is_pipe,
            progress: progress.with_style(ProgressStyle::with_template(template)?),
        })
    }

    /// Starts to read. Pieces of text end after each of `cuts` rows, and nowhere else between the
    /// first and the last of those.
    pub(crate) fn feed(self, rules: Arc<Rules>, cuts: Vec<u64>) -> Feed {
        Feed::start(self, rules, cuts)
    }
}
