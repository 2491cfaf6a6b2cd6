//! Cuts CSV into cells.
//!
//! The csv crate reads anything as something: a stray quote silently joins rows, and a quote after a
//! space is text. It does not tell which cells were quoted, and it keeps eight bytes for each of a
//! line's separators, however many.

use std::io::{BufRead, Read};

use runnel_model::{Invalid, invalid, limits, text};

use crate::{
    formula,
    read::{
        chunk::{Quoting, Span},
        source::RECORD_BYTES,
    },
};

/// Spreadsheets pad lines with empty cells, which may be more than a stream has columns.
const MAX_CELLS: usize = 2 * limits::COLUMNS;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Delimiter {
    Byte(u8),
    /// Any run of spaces and tabs.
    Blanks,
}

pub(super) struct Splitter<R> {
    input: R,
    delimiter: Delimiter,
    /// The record, which is one line unless a quoted cell goes on in the next.
    text: Vec<u8>,
    spans: Vec<Span>,
    first_line: u64,
    last_line: u64,
}

/// One record's cells, without their quotes and the spaces outside those.
#[derive(Clone, Copy)]
pub(super) struct Split<'a> {
    pub(super) line: u64,
    pub(super) text: &'a str,
    pub(super) spans: &'a [Span],
}

impl<'a> Split<'a> {
    /// Empty past the record's end.
    pub(super) fn cell(&self, index: usize) -> &'a str {
        self.spans.get(index).map_or("", |span| &self.text[span.range()])
    }

    pub(super) fn cells(self) -> impl Iterator<Item = &'a str> {
        self.spans.iter().map(move |span| &self.text[span.range()])
    }
}

impl<R: BufRead> Splitter<R> {
    pub(super) fn new(input: R, delimiter: Delimiter) -> Self {
        Self { input, delimiter, text: Vec::new(), spans: Vec::new(), first_line: 0, last_line: 0 }
    }

    /// Passes over a line without looking into it. Says whether there was one.
    pub(super) fn skip_line(&mut self) -> Result<bool, Invalid> {
        self.text.clear();
        self.first_line = self.last_line + 1;
        self.read_line()
    }

    pub(super) fn next_record(&mut self) -> Result<Option<Split<'_>>, Invalid> {
        self.spans.clear();
        if !self.skip_line()? {
            return Ok(None);
        }
        match self.delimiter {
            Delimiter::Byte(delimiter) if is_plain(&self.text) => self.split_plain(delimiter)?,
            _ => self.split_any()?,
        }
        let line = self.first_line;
        let text = str::from_utf8(&self.text).map_err(|cause| {
            let starts_before = |span: &&Span| span.range().start <= cause.valid_up_to();
            let column = self.spans.iter().filter(starts_before).count();
            invalid!("line {line}, column {column} is not UTF-8; save the file as UTF-8")
        })?;
        if !text.is_ascii() {
            self.spans.iter_mut().for_each(|span| *span = without_wide_spaces(text, *span));
        }
        Ok(Some(Split { line, text: text.trim_end_matches(['\r', '\n']), spans: &self.spans }))
    }

    fn split_plain(&mut self, delimiter: u8) -> Result<(), Invalid> {
        let content = &self.text[..self.content_length()];
        let mut start = 0;
        for end in memchr::memchr_iter(delimiter, content).chain([content.len()]) {
            push(&mut self.spans, unquoted(content, start, end), self.first_line)?;
            start = end + 1;
        }
        Ok(())
    }

    fn split_any(&mut self) -> Result<(), Invalid> {
        let mut start = self.past_blanks(0);
        loop {
            let (span, end) = self.cell(start)?;
            push(&mut self.spans, span, self.first_line)?;
            start = self.past_blanks(end + 1);
            if start + usize::from(self.delimiter == Delimiter::Blanks) > self.content_length() {
                break;
            }
        }
        self.interpret_quotes();
        Ok(())
    }

    /// The cell at `start`, and where its delimiter or the record's end is.
    fn cell(&mut self, start: usize) -> Result<(Span, usize), Invalid> {
        let end = self.next_delimiter(start);
        let unquoted = (unquoted(&self.text, start, end), end);
        let [b'"', rest @ ..] = self.text[start..end].trim_ascii_start() else {
            return Ok(unquoted);
        };
        let inside = end - rest.len();
        let (line, column) = (self.last_line, self.spans.len() + 1);
        let refusal = |text: &[u8], cause| match memchr::memmem::find(text, b"\\\"") {
            Some(_) => invalid!(
                "line {line}, column {column}: a quote is escaped with a backslash; in a quoted cell, write a quote twice"
            ),
            None => invalid!("line {line}, column {column}: the quote {cause}"),
        };
        let Some(close) = self.closing_quote(inside)? else {
            return Err(refusal(&self.text[inside..], "is never closed"));
        };
        let quoted_end = self.next_delimiter(close);
        if self.text[close + 1..quoted_end].trim_ascii().is_empty() {
            Ok((self.unescaped(inside, close), quoted_end))
        } else if quoted_end == end && self.last_line == line && self.text[close - 1] != b'\\' {
            // Like `"Hello" he said`, which ends in the same place however it is read.
            Ok(unquoted)
        } else {
            let cause = "does not close at the cell's end; in a quoted cell, write a quote twice";
            Err(refusal(&self.text[inside..=close], cause))
        }
    }

    fn closing_quote(&mut self, mut from: usize) -> Result<Option<usize>, Invalid> {
        loop {
            match memchr::memchr(b'"', &self.text[from..]).map(|offset| from + offset) {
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

    /// Makes each doubled quote single, in place. What is left over becomes quotes, to stay UTF-8.
    fn unescaped(&mut self, start: usize, end: usize) -> Span {
        let mut kept = memchr::memchr(b'"', &self.text[start..end]).map_or(end, |at| start + at);
        let mut next = kept;
        while next < end {
            self.text[kept] = self.text[next];
            next += if self.text[next] == b'"' { 2 } else { 1 };
            kept += 1;
        }
        self.text[kept..end].fill(b'"');
        Span::new(start, kept, Quoting::Quoted)
    }

    /// Finds the cells that their writer has marked as text: by needless quotes, or against formulas.
    fn interpret_quotes(&mut self) {
        let Self { text, spans, delimiter, .. } = self;
        let content = |span: &Span| str::from_utf8(&text[span.range()]).unwrap_or_default();
        let has_bare_value = spans.iter().any(|span| {
            span.quoting == Quoting::Bare && text::value(Some(content(span))).is_some()
        });
        let needs_quotes = |byte| {
            matches!(byte, b',' | b'"' | b'\r' | b'\n') || Delimiter::Byte(byte) == *delimiter
        };
        for span in spans {
            let cell = content(span);
            if formula::unguard(cell).len() < cell.len() {
                *span = Span::new(span.range().start + 1, span.range().end, Quoting::Text);
            } else if span.quoting == Quoting::Quoted
                && has_bare_value
                && !cell.bytes().any(needs_quotes)
            {
                span.quoting = Quoting::Text;
            }
        }
    }

    fn next_delimiter(&self, from: usize) -> usize {
        let length = self.content_length().max(from);
        let found = match self.delimiter {
            Delimiter::Byte(byte) => memchr::memchr(byte, &self.text[from..length]),
            Delimiter::Blanks => memchr::memchr2(b' ', b'\t', &self.text[from..length]),
        };
        found.map_or(length, |offset| from + offset)
    }

    fn past_blanks(&self, from: usize) -> usize {
        let rest = self.text.get(from..).filter(|_| self.delimiter == Delimiter::Blanks);
        from + rest.map_or(0, |rest| rest.iter().take_while(|byte| b" \t".contains(byte)).count())
    }

    /// Without the line's ending.
    fn content_length(&self) -> usize {
        let content = self.text.strip_suffix(b"\n").unwrap_or(&self.text);
        content.strip_suffix(b"\r").unwrap_or(content).len()
    }

    /// Says whether there was one.
    fn read_line(&mut self) -> Result<bool, Invalid> {
        self.last_line += 1;
        let room = RECORD_BYTES + 1 - self.text.len();
        let read = self.input.by_ref().take(room as u64).read_until(b'\n', &mut self.text);
        let line = self.first_line;
        if self.text.len() > RECORD_BYTES {
            return Err(invalid!(
                "cannot read line {line}: it is over the limit of 4 MiB a row, or has a quote that is never closed"
            ));
        }
        read.map(|bytes| bytes > 0).map_err(|cause| invalid!("cannot read line {line}: {cause}"))
    }
}

impl Splitter<&[u8]> {
    /// A splitter that starts at this one's next line.
    pub(super) fn bookmark(&self) -> Self {
        Self { last_line: self.last_line, ..Self::new(self.input, self.delimiter) }
    }
}

#[inline]
fn push(spans: &mut Vec<Span>, span: Span, line: u64) -> Result<(), Invalid> {
    if spans.len() < MAX_CELLS {
        spans.push(span);
    } else if !span.range().is_empty() {
        return Err(invalid!("line {line} is over the limit of {} columns", limits::COLUMNS));
    }
    Ok(())
}

#[inline]
fn unquoted(text: &[u8], start: usize, end: usize) -> Span {
    let cell = text[start..end].trim_ascii_start();
    let start = end - cell.len();
    match cell.trim_ascii_end().len() {
        0 => Span::default(),
        length => Span::new(start, start + length, Quoting::Bare),
    }
}

fn is_plain(line: &[u8]) -> bool {
    memchr::memchr2(b'"', b'\'', line).is_none()
}

/// Trims the likes of a no-break space, and the byte-order mark of a file that was appended.
fn without_wide_spaces(text: &str, span: Span) -> Span {
    if span.quoting != Quoting::Bare {
        return span;
    }
    let cell = text[span.range()].trim_start_matches('\u{feff}').trim_start();
    let start = span.range().end - cell.len();
    match cell.trim_end().len() {
        0 => Span::default(),
        length => Span::new(start, start + length, Quoting::Bare),
    }
}
