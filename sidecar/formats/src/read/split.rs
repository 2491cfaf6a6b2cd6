//! Cuts CSV into cells.
//!
//! The csv crate reads anything as something: a stray quote silently joins rows, and a quote after a
//! space is text. It also keeps eight bytes for each of a line's separators, however many.

use std::{borrow::Cow, io::BufRead, ops::Range};

use runnel_model::{Invalid, invalid, limits};

/// Spreadsheets pad lines with empty cells, which may be more than a stream has columns.
const MOST_CELLS: usize = 2 * limits::COLUMNS;

pub(super) struct Splitter<R> {
    input: R,
    delimiter: u8,
    /// The record, which is one line unless a quoted cell goes on in the next.
    text: Vec<u8>,
    first_line: u64,
    last_line: u64,
}

pub(super) struct Split<'a> {
    pub(super) first_line: u64,
    pub(super) last_line: u64,
    /// Without the spaces around them.
    pub(super) cells: Vec<Cow<'a, str>>,
}

/// Where a cell is in its record.
struct Span {
    content: Range<usize>,
    is_quoted: bool,
    /// At the delimiter, or the record's end.
    end: usize,
}

impl<R: BufRead> Splitter<R> {
    pub(super) fn new(input: R, delimiter: u8) -> Self {
        Self { input, delimiter, text: Vec::new(), first_line: 0, last_line: 0 }
    }

    pub(super) fn next_record(&mut self) -> Result<Option<Split<'_>>, Invalid> {
        self.text.clear();
        self.first_line = self.last_line + 1;
        if !self.read_line()? {
            return Ok(None);
        }
        let (line, mut spans, mut start) = (self.first_line, Vec::new(), 0);
        while start <= self.text.len() {
            let span = self.cell(start, spans.len() + 1)?;
            start = span.end + 1;
            if spans.len() < MOST_CELLS {
                spans.push(span);
            } else if !self.text[span.content].trim_ascii().is_empty() {
                return Err(invalid!(
                    "line {line} is over the limit of {} columns",
                    limits::COLUMNS
                ));
            }
        }
        let cell = |(Span { content, is_quoted, .. }, column): (Span, usize)| match str::from_utf8(
            &self.text[content],
        )
        .map(str::trim)
        {
            Ok(text) if is_quoted && text.contains('"') => Ok(text.replace("\"\"", "\"").into()),
            Ok(text) => Ok(text.into()),
            Err(_) => {
                Err(invalid!("line {line}, column {column} is not UTF-8; save the file as UTF-8"))
            }
        };
        let cells = spans.into_iter().zip(1..).map(cell).collect::<Result<_, _>>()?;
        Ok(Some(Split { first_line: line, last_line: self.last_line, cells }))
    }

    fn cell(&mut self, start: usize, column: usize) -> Result<Span, Invalid> {
        let end = self.next_delimiter(start);
        let unquoted = Span { content: start..end, is_quoted: false, end };
        let [b'"', rest @ ..] = self.text[start..end].trim_ascii_start() else {
            return Ok(unquoted);
        };
        let (inside, line) = (end - rest.len(), self.last_line);
        let refusal = |cause| invalid!("line {line}, column {column}: the quote {cause}");
        let close = self.closing_quote(inside)?.ok_or_else(|| refusal("is never closed"))?;
        let quoted =
            Span { content: inside..close, is_quoted: true, end: self.next_delimiter(close) };
        if self.text[close + 1..quoted.end].trim_ascii().is_empty() {
            Ok(quoted)
        } else if quoted.end == end && self.last_line == line {
            // Like `"Hello" he said`, which ends in the same place however it is read.
            Ok(unquoted)
        } else {
            Err(refusal("does not close at the cell's end; in a quoted cell, write a quote twice"))
        }
    }

    fn closing_quote(&mut self, mut from: usize) -> Result<Option<usize>, Invalid> {
        loop {
            match self.find(b'"', from) {
                Some(quote) if self.text.get(quote + 1) == Some(&b'"') => from = quote + 2,
                Some(quote) => return Ok(Some(quote)),
                None => {
                    from = self.text.len();
                    if !self.read_line()? {
                        return Ok(None);
                    }
                }
            }
        }
    }

    fn next_delimiter(&self, from: usize) -> usize {
        self.find(self.delimiter, from).unwrap_or(self.text.len())
    }

    fn find(&self, byte: u8, from: usize) -> Option<usize> {
        memchr::memchr(byte, &self.text[from..]).map(|offset| from + offset)
    }

    /// Says whether there was one.
    fn read_line(&mut self) -> Result<bool, Invalid> {
        self.last_line += 1;
        match self.input.read_until(b'\n', &mut self.text) {
            Ok(bytes) => Ok(bytes > 0),
            Err(cause) => Err(invalid!("cannot read line {}: {cause}", self.first_line)),
        }
    }
}
