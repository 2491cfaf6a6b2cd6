//! Cuts a stream of JSON into values, by its brackets and quotes alone.
//!
//! serde_json then parses each value from memory, which is several times faster than from a reader,
//! and lets a value that it refuses be mended and tried again.

use std::io::BufRead;

use runnel_model::{Invalid, invalid};

/// Where a byte is, counted from 1.
#[derive(Debug, Clone, Copy)]
pub(super) struct Position {
    pub(super) line: u64,
    pub(super) column: u64,
}

impl Position {
    pub(super) const START: Self = Self { line: 1, column: 1 };

    pub(super) fn after(self, bytes: &[u8]) -> Self {
        match memchr::memrchr(b'\n', bytes) {
            None => Self { column: self.column + bytes.len() as u64, ..self },
            Some(last) => Self {
                line: self.line + memchr::memchr_iter(b'\n', bytes).count() as u64,
                column: (bytes.len() - last) as u64,
            },
        }
    }

    pub(super) fn bad_json(self, cause: &str) -> Invalid {
        invalid!("line {}, column {}: bad JSON: {cause}", self.line, self.column)
    }

    /// For a byte that cannot stand here.
    pub(super) fn unexpected(self, byte: u8, cause: &str) -> Invalid {
        self.bad_json(match byte {
            b'/' | b'#' => "JSON cannot hold a comment; remove it",
            b'`' => "JSON cannot stand in a Markdown fence; remove it",
            _ => cause,
        })
    }

    pub(super) fn cut_short(self) -> Invalid {
        invalid!("line {}: the input ends in the middle of the JSON", self.line)
    }

    pub(super) fn too_large(self) -> Invalid {
        invalid!("cannot read line {}: it is over the limit of 4 MiB a row", self.line)
    }
}

pub(super) struct Framer<R> {
    pub(super) input: R,
    pub(super) position: Position,
}

impl<R: BufRead> Framer<R> {
    /// The next byte that is not white space, which stays unread.
    pub(super) fn peek(&mut self) -> Result<Option<u8>, Invalid> {
        loop {
            let bytes = self.buffered()?;
            let rest = bytes.trim_ascii_start();
            let (next, blanks) = (rest.first().copied(), bytes.len() - rest.len());
            self.advance(blanks)?;
            if next.is_some() || blanks == 0 {
                return Ok(next);
            }
        }
    }

    /// Reads the next byte that is not white space, which must be one of `expected`.
    pub(super) fn expect(&mut self, expected: &[u8], cause: &str) -> Result<u8, Invalid> {
        match self.peek()? {
            Some(byte) if expected.contains(&byte) => self.advance(1).map(|()| byte),
            Some(byte) => Err(self.position.unexpected(byte, cause)),
            None => Err(self.position.cut_short()),
        }
    }

    /// Reads the array that comes next. `element` must read one element each time.
    pub(super) fn array(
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

    /// Appends the next value to `text`. False if it stops early because `text` is over `limit_bytes`.
    pub(super) fn value(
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
    /// Where the value ends, if it does so in these next bytes of it.
    fn end_in(&mut self, bytes: &[u8]) -> Option<usize> {
        for (index, byte) in bytes.iter().enumerate() {
            match (self.is_in_string, byte) {
                _ if self.is_escaped => self.is_escaped = false,
                (true, b'\\') => self.is_escaped = true,
                // No string goes on in the next line. The parser says what is wrong with it.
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
