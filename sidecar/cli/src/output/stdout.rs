//! Standard output. Whatever reads rows from it may exit early, as `head` does, and the command
//! then succeeds. For other output, such as a generated password, a broken pipe is an error.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
};

use anyhow::{Context, Result};

#[derive(Debug, thiserror::Error)]
#[error("the reader of stdout has gone")]
struct ReaderGone;

/// Standard output, for data that need not be read to its end. See [`has_reader_gone`].
pub(crate) struct Interruptible;

impl Write for Interruptible {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes).map_err(tag_broken_pipe)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().map_err(tag_broken_pipe)
    }
}

fn tag_broken_pipe(cause: io::Error) -> io::Error {
    if cause.kind() == ErrorKind::BrokenPipe { io::Error::other(ReaderGone) } else { cause }
}

/// Whether the error is a broken pipe from [`Interruptible`], and so no failure of the command.
pub(crate) fn has_reader_gone(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref().and_then(io::Error::get_ref);
    cause.is_some_and(|cause| cause.is::<ReaderGone>())
}

pub(crate) fn print_line(line: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{line}").context("cannot write to stdout")
}
