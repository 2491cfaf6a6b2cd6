//! Splits a stream of JSON into values, looking only at brackets and quotes.
//!
//! serde_json then parses each value from memory. That is several times faster than parsing from a
//! reader, and a value that it refuses can be repaired and parsed again.

use std::io::BufRead;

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
        let mut scan = Scan::default();
        while text.len() <= limit_bytes {
            let bytes = self.buffered()?;
            if bytes.is_empty() {
                return Err(start.cut_short());
            }
            let end = scan.end_in(bytes);
            let length = end.unwrap_or(bytes.len());
            text.extend(&bytes[..length]);
            self.advance(length)?;
            if end.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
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

#[derive(Default)]
struct Scan {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Scan {
    /// Scans the next bytes of a value. Returns the index just past its end, if it ends in them.
    fn end_in(&mut self, bytes: &[u8]) -> Option<usize> {
        for (index, byte) in bytes.iter().enumerate() {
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
