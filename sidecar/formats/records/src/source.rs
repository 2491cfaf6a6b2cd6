//! Buffers the input's bytes for a parser.

use std::io::{self, BufRead, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use runnel_model::{Invalid, invalid, limits};

const READ_BYTES: usize = 64 << 10;
/// The most text that one record may have. It is twice the largest row, to allow for Base64 and
/// escapes.
pub const RECORD_BYTES: usize = 2 * limits::ROW_BYTES;
/// How much may be read again after broken lines, on top of the input's own size. Without a bound,
/// lines that each open a quote would take quadratic time.
const SPARE_UNREAD_BYTES: usize = 8 * RECORD_BYTES;

/// A buffered reader whose start, the head, can be inspected before it is consumed.
///
/// It strips a byte order mark, decodes UTF-16 that has one, and turns lone carriage returns into
/// line feeds if the input ends its lines that way.
pub struct Source<'a> {
    input: Box<dyn Read + 'a>,
    /// Whether the input is a pipe. More bytes may then be slow to come, so reads do not wait to
    /// fill the buffer.
    is_live: bool,
    buffer: Vec<u8>,
    consumed: usize,
    is_complete: bool,
    ends_lines_with_return: bool,
    /// How many more bytes [`Self::unread`] will take back.
    may_unread_bytes: usize,
}

impl<'a> Source<'a> {
    /// Reads far enough into `input` to see how it ends its lines.
    pub fn open(input: &'a mut dyn Read, is_live: bool) -> Result<Self, Invalid> {
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let mut source = Self {
            input: Box::new(decoded),
            is_live,
            buffer: Vec::new(),
            consumed: 0,
            is_complete: false,
            ends_lines_with_return: false,
            may_unread_bytes: SPARE_UNREAD_BYTES,
        };
        let count = |bytes: &[u8], wanted| memchr::memchr_iter(wanted, bytes).count();
        // Wait for a line feed or for two carriage returns. A single one may be the first half of
        // CR LF.
        while source.extend_head()?
            && count(&source.buffer, b'\n') == 0
            && count(&source.buffer, b'\r') < 2
        {}
        let returns = count(&source.buffer, b'\r');
        let feeds = count(&source.buffer, b'\n');
        if returns > 0 && (feeds == 0 || returns > 2 * feeds + 1) {
            source.ends_lines_with_return = true;
            returns_to_line_feeds(&mut source.buffer);
        }
        Ok(source)
    }

    /// A small input that is in memory already, and is UTF-8.
    pub fn of_message(bytes: &[u8]) -> Self {
        Self {
            input: Box::new(io::empty()),
            is_live: false,
            buffer: bytes.into(),
            consumed: 0,
            is_complete: true,
            ends_lines_with_return: false,
            may_unread_bytes: bytes.len(),
        }
    }

    /// The bytes buffered so far. They are the start of the input as long as none has been
    /// consumed.
    pub fn head(&self) -> &[u8] {
        &self.buffer
    }

    /// Whether the end of the input has been reached.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Reads more into the head. Returns false at the end of the input, or if the head is at its
    /// size limit.
    pub fn extend_head(&mut self) -> Result<bool, Invalid> {
        let before = self.buffer.len();
        let wanted = if self.is_live { before + 1 } else { (2 * before).max(READ_BYTES) };
        while !self.is_complete && self.buffer.len() < wanted.min(2 * RECORD_BYTES) {
            let max_bytes = if self.is_live { READ_BYTES } else { wanted - self.buffer.len() };
            self.read_more(max_bytes)
                .map_err(|cause| invalid!("cannot read the input: {cause}"))?;
        }
        Ok(self.buffer.len() > before)
    }

    /// Takes back the last bytes that were consumed, which the broken line `line` had swallowed.
    pub fn unread(&mut self, bytes: &[u8], line: u64) -> Result<(), Invalid> {
        self.may_unread_bytes =
            self.may_unread_bytes.checked_sub(bytes.len()).ok_or_else(|| {
                invalid!("line {line}: too many lines up to here leave a quote or a bracket open")
            })?;
        match self.consumed.checked_sub(bytes.len()) {
            Some(start) => self.consumed = start,
            None => {
                self.buffer.splice(..self.consumed, bytes.iter().copied());
                self.consumed = 0;
            }
        }
        Ok(())
    }

    fn read_more(&mut self, max_bytes: usize) -> io::Result<()> {
        let start = self.buffer.len();
        self.buffer.resize(start + max_bytes, 0);
        let read = self.input.read(&mut self.buffer[start..]);
        self.buffer.truncate(start + read.as_ref().map_or(0, |count| *count));
        self.is_complete = read? == 0;
        self.may_unread_bytes += self.buffer.len() - start;
        if self.ends_lines_with_return {
            returns_to_line_feeds(&mut self.buffer[start..]);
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
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.consumed == self.buffer.len() && !self.is_complete {
            self.buffer.clear();
            self.consumed = 0;
            self.read_more(READ_BYTES)?;
        }
        Ok(&self.buffer[self.consumed..])
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        self.consumed += count;
    }
}

fn returns_to_line_feeds(bytes: &mut [u8]) {
    bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
}
