//! Cells of text, which are kept as ranges of one shared string.

use std::sync::Arc;

/// How a cell was quoted, which is a clue to its type.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Quoting {
    /// The cell is missing or empty, or is JSON's `null`.
    #[default]
    Null,
    /// An unquoted CSV cell, which may be of any type.
    Bare,
    /// A quoted CSV cell that may still be of any type, because it needs the quotes or because its
    /// whole row is quoted.
    Quoted,
    /// A JSON string, or a CSV cell whose quotes can only be there to mark it as text.
    Text,
    /// A JSON number or boolean. Its syntax does not depend on a locale.
    Literal,
}

/// The byte range of a cell in the text of its record or chunk.
#[derive(Clone, Copy, Default)]
pub struct Span {
    start: u32,
    end: u32,
    pub quoting: Quoting,
}

impl Span {
    /// The offsets fit in 32 bits, because the limits keep records and chunks far below 4 GiB.
    #[inline]
    pub fn new(start: usize, end: usize, quoting: Quoting) -> Self {
        Self { start: start as u32, end: end as u32, quoting }
    }

    #[inline]
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    /// Appends `cell` to `text`, and returns its span there.
    #[inline]
    pub fn appended(text: &mut String, cell: &str, quoting: Quoting) -> Self {
        text.push_str(cell);
        Self::new(text.len() - cell.len(), text.len(), quoting)
    }

    /// The same cell after `bytes` more have been put before it.
    #[inline]
    pub fn shifted(self, bytes: usize) -> Self {
        Self::new(self.start as usize + bytes, self.end as usize + bytes, self.quoting)
    }
}

/// One cell's text, without its quotes.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub text: &'a str,
    pub quoting: Quoting,
}

/// A column of cells that are still text. All the columns of a chunk share one string.
#[derive(Clone)]
pub struct TextColumn {
    pub text: Arc<String>,
    pub spans: Vec<Span>,
}

impl TextColumn {
    #[inline]
    pub fn cells(&self) -> impl ExactSizeIterator<Item = Cell<'_>> {
        (0..self.spans.len()).map(|row| self.cell(row))
    }

    #[inline]
    pub fn cell(&self, row: usize) -> Cell<'_> {
        let span = self.spans[row];
        Cell { text: &self.text[span.range()], quoting: span.quoting }
    }
}
