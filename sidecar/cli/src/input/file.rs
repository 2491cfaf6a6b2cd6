//! Opens the file or pipe that is to be written.

use std::{fs::File, io, os::fd::AsFd, path::Path};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use runnel_text::read;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Format {
    /// CSV or JSON, perhaps in gzip.
    Text(Option<read::Format>),
    Parquet,
    /// An IPC file or stream.
    Arrow,
    TsFile,
}

/// An open file or pipe, from which nothing has been read yet.
pub(crate) struct Input {
    pub(super) file: File,
    /// The format that the user named, if any.
    pub(super) format: Option<Format>,
    pub(crate) is_pipe: bool,
    /// The bar is drawn only on a terminal.
    pub(super) progress: ProgressBar,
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
        // A file in /proc claims to be empty and differs on each read, so it is treated as a pipe.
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
}
