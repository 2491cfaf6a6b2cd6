//! The input's bytes, on their way to a parser.

use std::io::{self, BufRead, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use runnel_model::{Invalid, invalid, limits};

const READ_BYTES: usize = 64 << 10;
/// Room for the largest row in Base64, or with some of it escaped.
pub(super) const RECORD_BYTES: usize = 2 * limits::ROW_BYTES;

/// Has no byte-order mark, and ends its lines with a line feed. Its start can be looked at before it is read.
pub(super) struct Source<'a> {
    input: Box<dyn Read + 'a>,
    /// Whether more may be long in coming, so that what has arrived must not wait for it.
    is_live: bool,
    buffer: Vec<u8>,
    consumed: usize,
    is_complete: bool,
    ends_lines_with_return: bool,
}

impl<'a> Source<'a> {
    pub(super) fn open(input: &'a mut dyn Read, is_live: bool) -> Result<Self, Invalid> {
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let mut source = Self {
            input: Box::new(decoded),
            is_live,
            buffer: Vec::new(),
            consumed: 0,
            is_complete: false,
            ends_lines_with_return: false,
        };
        let count = |bytes: &[u8], wanted| memchr::memchr_iter(wanted, bytes).count();
        // One return at the end may be half of CR LF.
        while source.look_further()?
            && count(&source.buffer, b'\n') == 0
            && count(&source.buffer, b'\r') < 2
        {}
        let returns = count(&source.buffer, b'\r');
        let feeds = count(&source.buffer, b'\n');
        if returns > 0 && (feeds == 0 || returns > 2 * feeds + 1) {
            source.ends_lines_with_return = true;
            feed_lines(&mut source.buffer);
        }
        Ok(source)
    }

    /// The start of the input.
    pub(super) fn head(&self) -> &[u8] {
        &self.buffer
    }

    /// Whether the head is all of the input.
    pub(super) fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Makes the head longer. False if it cannot be, at the input's end or at the limit.
    pub(super) fn look_further(&mut self) -> Result<bool, Invalid> {
        let before = self.buffer.len();
        let wanted = if self.is_live { before + 1 } else { (2 * before).max(READ_BYTES) };
        while !self.is_complete && self.buffer.len() < wanted.min(2 * RECORD_BYTES) {
            let room = if self.is_live { READ_BYTES } else { wanted - self.buffer.len() };
            self.read_more(room).map_err(|cause| invalid!("cannot read the input: {cause}"))?;
        }
        Ok(self.buffer.len() > before)
    }

    fn read_more(&mut self, room: usize) -> io::Result<()> {
        let start = self.buffer.len();
        self.buffer.resize(start + room, 0);
        let read = self.input.read(&mut self.buffer[start..]);
        self.buffer.truncate(start + read.as_ref().map_or(0, |count| *count));
        self.is_complete = read? == 0;
        if self.ends_lines_with_return {
            feed_lines(&mut self.buffer[start..]);
        }
        Ok(())
    }
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for Source<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.consumed == self.buffer.len() && !self.is_complete {
            self.buffer.clear();
            self.consumed = 0;
            self.read_more(READ_BYTES)?;
        }
        Ok(&self.buffer[self.consumed..])
    }

    fn consume(&mut self, count: usize) {
        self.consumed += count;
    }
}

fn feed_lines(bytes: &mut [u8]) {
    bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
}
