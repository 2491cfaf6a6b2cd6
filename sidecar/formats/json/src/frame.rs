//! Splits a stream of JSON into values, looking only at brackets and quotes.
//!
//! serde_json then parses each value from memory. That is several times faster than parsing from a
//! reader, and a value that it refuses can be repaired and parsed again.

use std::io::{self, BufRead, Read};

use runnel_model::{Invalid, invalid, limits};

/// The line and column of a byte, both counted from 1.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Position {
    pub(crate) line: u64,
    pub(crate) column: u64,
}

impl Position {
    pub(crate) const START: Self = Self { line: 1, column: 1 };

    pub(crate) fn after(self, bytes: &[u8]) -> Self {
        match memchr::memrchr(b'\n', bytes) {
            None => Self { column: self.column + bytes.len() as u64, ..self },
            Some(last) => Self {
                line: self.line + memchr::memchr_iter(b'\n', bytes).count() as u64,
                column: (bytes.len() - last) as u64,
            },
        }
    }

    pub(crate) fn bad_json(self, cause: &str) -> Invalid {
        invalid!("line {}, column {}: bad JSON: {cause}", self.line, self.column)
    }

    /// The error for a byte that is not allowed here. Comments and Markdown fences get their own
    /// message.
    pub(crate) fn unexpected(self, byte: u8, cause: &str) -> Invalid {
        self.bad_json(match byte {
            b'/' | b'#' => "JSON cannot hold a comment; remove it",
            b'`' => "JSON cannot stand in a Markdown fence; remove it",
            _ => cause,
        })
    }

    pub(crate) fn cut_short(self) -> Invalid {
        invalid!("line {}: the input ends in the middle of the JSON", self.line)
    }

    pub(crate) fn too_large(self) -> Invalid {
        invalid!(
            "cannot read line {}: it is over the limit of {} a row",
            self.line,
            limits::size(limits::ROW_BYTES)
        )
    }
}

/// Reads JSON values from `input` without parsing them, and tracks the position.
pub(crate) struct Framer<R> {
    pub(crate) input: R,
    pub(crate) position: Position,
}

impl<R: BufRead> Framer<R> {
    /// Skips white space, and returns the next byte without consuming it.
    pub(crate) fn peek(&mut self) -> Result<Option<u8>, Invalid> {
        loop {
            let bytes = self.buffered()?;
            let rest = bytes.trim_ascii_start();
            let next = rest.first().copied();
            let blanks = bytes.len() - rest.len();
            self.advance(blanks)?;
            if next.is_some() || blanks == 0 {
                return Ok(next);
            }
        }
    }

    /// Skips white space, and consumes the next byte. Fails with `cause` unless it is one of
    /// `expected`.
    pub(crate) fn expect(&mut self, expected: &[u8], cause: &str) -> Result<u8, Invalid> {
        match self.peek()? {
            Some(byte) if expected.contains(&byte) => self.advance(1).map(|()| byte),
            Some(byte) => Err(self.position.unexpected(byte, cause)),
            None => Err(self.position.cut_short()),
        }
    }

    /// Reads an array, calling `element` for each element. Each call must consume exactly one.
    pub(crate) fn array(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        self.expect(b"[", "expected `[`")?;
        if self.peek()? == Some(b']') {
            return self.advance(1);
        }
        loop {
            if self.peek()? == Some(b']') {
                return Err(self.position.bad_json("trailing comma"));
            }
            element(self)?;
            if self.expect(b",]", "expected `,` or `]`")? == b']' {
                return Ok(());
            }
        }
    }

    /// Appends the next value to `text`. Returns false if it stopped early because `text` is over
    /// `limit_bytes`.
    pub(crate) fn value(
        &mut self,
        text: &mut Vec<u8>,
        limit_bytes: usize,
    ) -> Result<bool, Invalid> {
        self.peek()?;
        let start = self.position;
        match self.scan(Scan::default(), text, limit_bytes)? {
            Extent::CutShort => Err(start.cut_short()),
            extent => Ok(extent == Extent::Whole),
        }
    }

    /// Appends bytes to `text` until `scan` finds the end of the value, or `text` is over
    /// `limit_bytes`.
    pub(crate) fn scan(
        &mut self,
        mut scan: Scan,
        text: &mut Vec<u8>,
        limit_bytes: usize,
    ) -> Result<Extent, Invalid> {
        while text.len() <= limit_bytes {
            let bytes = self.buffered()?;
            if bytes.is_empty() {
                return Ok(Extent::CutShort);
            }
            let end = scan.end_in(bytes);
            let length = end.unwrap_or(bytes.len());
            text.extend(&bytes[..length]);
            self.advance(length)?;
            if end.is_some() {
                return Ok(Extent::Whole);
            }
        }
        Ok(Extent::TooLarge)
    }

    /// Consumes the rest of the line, and appends up to about `limit_bytes` of it to `text`.
    pub(crate) fn line(&mut self, text: &mut Vec<u8>, limit_bytes: usize) -> Result<(), Invalid> {
        loop {
            let bytes = self.buffered()?;
            let end = memchr::memchr(b'\n', bytes).map(|at| at + 1);
            let length = end.unwrap_or(bytes.len());
            if text.len() <= limit_bytes {
                text.extend(&bytes[..length]);
            }
            self.advance(length)?;
            if end.is_some() || length == 0 {
                return Ok(());
            }
        }
    }

    /// Consumes all the rest of the input.
    pub(crate) fn drain(&mut self) -> Result<(), Invalid> {
        while let length @ 1.. = self.buffered()?.len() {
            self.advance(length)?;
        }
        Ok(())
    }

    fn buffered(&mut self) -> Result<&[u8], Invalid> {
        let line = self.position.line;
        self.input.fill_buf().map_err(|cause| invalid!("cannot read line {line}: {cause}"))
    }

    fn advance(&mut self, count: usize) -> Result<(), Invalid> {
        if count > 0 {
            let position = self.position;
            self.position = position.after(&self.buffered()?[..count]);
            self.input.consume(count);
        }
        Ok(())
    }
}

/// How much of a value has been read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Whole,
    TooLarge,
    /// The input has ended before the value.
    CutShort,
}

/// Reads one value of `input`, and ends where that value does.
pub(crate) struct OneValue<R> {
    input: R,
    scan: Scan,
    /// How many of the buffered bytes are known to be part of the value.
    scanned: usize,
    has_found_end: bool,
}

impl<R> OneValue<R> {
    pub(crate) fn new(input: R) -> Self {
        Self { input, scan: Scan::default(), scanned: 0, has_found_end: false }
    }
}

impl<R: BufRead> Read for OneValue<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl<R: BufRead> BufRead for OneValue<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.scanned == 0 && self.has_found_end {
            return Ok(&[]);
        }
        let bytes = self.input.fill_buf()?;
        if self.scanned == 0 {
            let end = self.scan.end_in(bytes);
            self.has_found_end = end.is_some();
            self.scanned = end.unwrap_or(bytes.len());
        }
        Ok(&bytes[..self.scanned])
    }

    fn consume(&mut self, count: usize) {
        self.scanned -= count;
        self.input.consume(count);
    }
}

/// Finds where a value ends.
#[derive(Default)]
pub(crate) struct Scan {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// Whether to end a value that is left open where the next row of JSON Lines begins.
    stops_at_next_row: bool,
    /// The last byte outside a string that was not white space.
    last_token: u8,
    is_at_line_start: bool,
}

impl Scan {
    /// A scan that also ends at a `{` which starts a line, and stands where no value may.
    pub(crate) fn up_to_next_row() -> Self {
        Self { stops_at_next_row: true, ..Self::default() }
    }

    fn begins_next_row(&mut self, byte: u8) -> bool {
        let is_next = self.is_at_line_start && byte == b'{' && !b":,[".contains(&self.last_token);
        self.is_at_line_start = byte == b'\n';
        if !byte.is_ascii_whitespace() {
            self.last_token = byte;
        }
        is_next
    }

    /// Scans the next bytes of a value. Returns the index just past its end, if it ends in them.
    fn end_in(&mut self, bytes: &[u8]) -> Option<usize> {
        for (index, byte) in bytes.iter().enumerate() {
            if self.stops_at_next_row && !self.is_in_string && self.begins_next_row(*byte) {
                return Some(index);
            }
            match (self.is_in_string, byte) {
                _ if self.is_escaped => self.is_escaped = false,
                (true, b'\\') => self.is_escaped = true,
                // A JSON string cannot span lines. End the value here, and let serde_json report
                // the error.
                (true, b'\n') => return Some(index + 1),
                (true, b'"') if self.depth == 0 => return Some(index + 1),
                (_, b'"') => self.is_in_string = !self.is_in_string,
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']' | b',') if self.depth == 0 => return Some(index),
                (false, b'}' | b']') if self.depth == 1 => return Some(index + 1),
                (false, b'}' | b']') => self.depth -= 1,
                _ => {}
            }
        }
        None
    }
}
