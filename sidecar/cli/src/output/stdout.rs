//! A reader of rows may leave early, as `head` does, and that is no failure. Of anything else, it is.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
};

use anyhow::{Context, Result};

#[derive(Debug, thiserror::Error)]
#[error("the reader of stdout has gone")]
struct ReaderGone;

/// Standard output, for what its reader need not read to the end.
pub(crate) struct Optional;

impl Write for Optional {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes).map_err(mark)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().map_err(mark)
    }
}

fn mark(cause: io::Error) -> io::Error {
    if cause.kind() == ErrorKind::BrokenPipe { io::Error::other(ReaderGone) } else { cause }
}

pub(crate) fn has_reader_gone(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref().and_then(io::Error::get_ref);
    cause.is_some_and(|cause| cause.is::<ReaderGone>())
}

pub(crate) fn print_line(line: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{line}").context("cannot write to stdout")
}
