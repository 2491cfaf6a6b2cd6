//! Splits CSV into cells.
//!
//! The `csv` crate is not used because it accepts any input: a stray quote silently joins rows, and
//! a quote after a space is taken as text. It also does not report which cells were quoted, and it
//! uses eight bytes for each delimiter in a line, without a limit.

use std::io::{BufRead, Read};

use runnel_model::{Invalid, invalid, limits, text};
use runnel_records::{Quoting, RECORD_BYTES, Source, Span};

use crate::formula;

/// This is more than a stream's limit on columns, because spreadsheets pad lines with empty cells.
const MAX_CELLS: usize = 2 * limits::COLUMNS;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Delimiter {
    Byte(u8),
    /// Any run of spaces and tabs.
    Blanks,
}

/// Reads records from `R`, and splits each into cells.
pub(crate) struct Splitter<R> {
    input: R,
    delimiter: Delimiter,
    /// The current record. It is one line, unless a quoted cell continues on the next.
    text: Vec<u8>,
    spans: Vec<Span>,
    first_line: u64,
    last_line: u64,
    /// The current record as it was read, if bad rows are set aside. Splitting rewrites `text`.
    raw: Option<Vec<u8>>,
    /// Whether the end of the current record has been found.
    is_delimited: bool,
    has_read_failed: bool,
}

/// One record's cells, without their quotes and without the spaces outside the quotes.
#[derive(Clone, Copy)]
pub(crate) struct Split<'a> {
    pub(crate) line: u64,
    pub(crate) text: &'a str,
    pub(crate) spans: &'a [Span],
}

impl<'a> Split<'a> {
    /// The cell at `index`, or an empty string if the record has fewer cells.
    pub(crate) fn cell(&self, index: usize) -> &'a str {
        self.spans.get(index).map_or("", |span| &self.text[span.range()])
    }

    pub(crate) fn cells(self) -> impl Iterator<Item = &'a str> {
        self.spans.iter().map(move |span| &self.text[span.range()])
    }
}

impl<R: BufRead> Splitter<R> {
    pub(crate) fn new(input: R, delimiter: Delimiter) -> Self {
        Self {
            input,
            delimiter,
            text: Vec::new(),
            spans: Vec::new(),
            first_line: 0,
            last_line: 0,
            raw: None,
            is_delimited: false,
            has_read_failed: false,
        }
    }

    /// Reads a line without splitting it. Returns false at the end of the input.
    pub(crate) fn skip_line(&mut self) -> Result<bool, Invalid> {
        self.text.clear();
        self.raw.iter_mut().for_each(Vec::clear);
        self.is_delimited = false;
        self.first_line = self.last_line + 1;
        self.read_line()
    }

    pub(crate) fn next_record(&mut self) -> Result<Option<Split<'_>>, Invalid> {
        self.spans.clear();
        if !self.skip_line()? {
            return Ok(None);
        }
        match self.delimiter {
            Delimiter::Byte(delimiter) if is_plain(&self.text) => self.split_plain(delimiter)?,
            _ => self.split_any()?,
        }
        self.is_delimited = true;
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

    /// Parses the cell at `start`. Returns it with the position of the delimiter after it, or of
    /// the record's end.
    fn cell(&mut self, start: usize) -> Result<(Span, usize), Invalid> {
        let end = self.next_delimiter(start);
        let unquoted = (unquoted(&self.text, start, end), end);
        let [b'"', rest @ ..] = self.text[start..end].trim_ascii_start() else {
            return Ok(unquoted);
        };
        let inside = end - rest.len();
        let line = self.last_line;
        let column = self.spans.len() + 1;
        let error = |text: &[u8], cause| match memchr::memmem::find(text, b"\\\"") {
            Some(_) => invalid!(
                "line {line}, column {column}: a quote is escaped with a backslash; in a quoted cell, write a quote twice"
            ),
            None => invalid!("line {line}, column {column}: the quote {cause}"),
        };
        let Some(close) = self.closing_quote(inside)? else {
            return Err(error(&self.text[inside..], "is never closed"));
        };
        let quoted_end = self.next_delimiter(close);
        if self.text[close + 1..quoted_end].trim_ascii().is_empty() {
            Ok((self.unescaped(inside, close), quoted_end))
        } else if quoted_end == end && self.last_line == line && self.text[close - 1] != b'\\' {
            // A cell like `"Hello" he said` ends at the same delimiter whether or not the quotes
            // are special, so take it literally.
            Ok(unquoted)
        } else {
            let cause = "does not close at the cell's end; in a quoted cell, write a quote twice";
            Err(error(&self.text[inside..=close], cause))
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

    /// Replaces each doubled quote with a single one, in place. The bytes that this frees are
    /// filled with quotes, so that the record stays valid UTF-8.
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

    /// Marks the cells that their writer meant as text: those with quotes that they do not need,
    /// and those with an apostrophe that guards a formula.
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

    /// The length of the record without its line ending.
    fn content_length(&self) -> usize {
        let content = self.text.strip_suffix(b"\n").unwrap_or(&self.text);
        content.strip_suffix(b"\r").unwrap_or(content).len()
    }

    /// Appends the next line to `text`. Returns false at the end of the input.
    fn read_line(&mut self) -> Result<bool, Invalid> {
        self.last_line += 1;
        let start = self.text.len();
        let max_bytes = RECORD_BYTES + 1 - start;
        let read = self.input.by_ref().take(max_bytes as u64).read_until(b'\n', &mut self.text);
        self.has_read_failed = read.is_err();
        if let Some(raw) = &mut self.raw {
            raw.extend(&self.text[start..]);
        }
        let line = self.first_line;
        if self.text.len() > RECORD_BYTES {
            return Err(invalid!(
                "cannot read line {line}: it is over the limit of {} a row, or has a quote that is never closed",
                limits::size(limits::ROW_BYTES)
            ));
        }
        read.map(|bytes| bytes > 0).map_err(|cause| invalid!("cannot read line {line}: {cause}"))
    }
}

impl Splitter<Source<'_>> {
    /// Lets [`Self::recover`] go on after a broken record.
    pub(crate) fn keep_raw_records(&mut self) {
        self.raw = Some(Vec::new());
    }

    /// Returns the text of the current record, which is broken, and gets ready for the next. Returns
    /// `None` if the input cannot be read any further.
    ///
    /// A stray quote swallows the lines after it, so a record whose end was not found is taken to be
    /// its first line alone.
    pub(crate) fn recover(&mut self) -> Result<Option<&[u8]>, Invalid> {
        let line = self.first_line;
        let Some(raw) = self.raw.as_deref().filter(|_| !self.has_read_failed) else {
            return Ok(None);
        };
        if self.is_delimited {
            return Ok(Some(raw));
        }
        self.last_line = line;
        let Some(end) = memchr::memchr(b'\n', raw) else {
            let skipped = self.input.skip_until(b'\n');
            skipped.map_err(|cause| invalid!("cannot read line {line}: {cause}"))?;
            return Ok(Some(raw));
        };
        self.input.unread(&raw[end + 1..], line)?;
        Ok(Some(&raw[..end]))
    }
}

impl Splitter<&[u8]> {
    /// Returns a second splitter that starts at this one's next line.
    pub(crate) fn fork(&self) -> Self {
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

/// Trims Unicode spaces, such as the no-break space, from an unquoted cell. It also trims a byte
/// order mark, which appears where files were concatenated.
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
