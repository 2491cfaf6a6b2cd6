//! Collects a parser's records into chunks.

use std::{mem, sync::Arc};

use indexmap::IndexMap;
use runnel_model::{Invalid, Name, bad_rows::BadRow, invalid, limits};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    cell::{Span, TextColumn},
    chunk::{Chunk, Values},
    heading::Heading,
    location::Locations,
    record::{Parsed, Record},
    rules::Rules,
};

const CHUNK_ROWS: usize = 8_192;
const CHUNK_BYTES: usize = 1 << 20;
const CHUNK_CELLS: usize = 1 << 18;

/// Collects records into chunks.
pub struct Chunker {
    rules: Arc<Rules>,
    lines: Vec<u64>,
    text: String,
    columns: IndexMap<Name, Heading>,
    /// The cells of each of `columns`.
    spans: Vec<Vec<Span>>,
    broken: Vec<BadRow>,
    broken_bytes: usize,
    dropped: Vec<Name>,
    last_shape: Option<Shape>,
    digest: u64,
}

/// The mapping from a record's cells to the chunk's columns. It is computed once for consecutive
/// records with the same headings.
struct Shape {
    headings: Arc<[Heading]>,
    /// Each heading's index among the chunk's columns, or `None` if the column is dropped.
    indexes: Vec<Option<usize>>,
    digest: u64,
}

impl Chunker {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self {
            rules,
            lines: Vec::new(),
            text: String::new(),
            columns: IndexMap::new(),
            spans: Vec::new(),
            broken: Vec::new(),
            broken_bytes: 0,
            dropped: Vec::new(),
            last_shape: None,
            digest: 0,
        }
    }

    /// Adds a row. Fails if it repeats a column, or if the chunk is over a limit.
    pub fn push(&mut self, row: Parsed<'_>) -> Result<(), Invalid> {
        match row {
            Parsed::Record(record) => self.push_record(record),
            Parsed::Broken(bad) => {
                self.digest = xxh3_64_with_seed(bad.row.as_bytes(), self.digest);
                self.broken_bytes += bad.bytes();
                self.broken.push(bad);
                Ok(())
            }
        }
    }

    fn push_record(&mut self, record: Record<'_>) -> Result<(), Invalid> {
        let Record { line, headings, text, spans } = record;
        let shape = match self.last_shape.take() {
            Some(shape) if Arc::ptr_eq(&shape.headings, headings) => shape,
            _ => self.shape(headings),
        };
        if self.columns.len() > limits::COLUMNS {
            return Err(invalid!("line {line}: over the limit of {} columns", limits::COLUMNS));
        }
        if self.text.len() > limits::REQUEST_BYTES {
            return Err(invalid!(
                "line {line}: the batch is over the limit of {}",
                limits::size(limits::REQUEST_BYTES)
            ));
        }
        let row = self.lines.len();
        for (index, span) in shape.indexes.iter().zip(spans) {
            let Some(index) = index else { continue };
            let column = &mut self.spans[*index];
            if column.len() > row {
                return Err(invalid!(
                    "line {line}: column {:?} appears twice; rename one, or leave both out with --drop",
                    self.columns[*index].name
                ));
            } else if column.len() < row {
                column.resize(row, Span::default());
            }
            column.push(span.shifted(self.text.len()));
        }
        self.text.push_str(text);
        self.lines.push(line);
        self.digest = xxh3_64_with_seed(text.as_bytes(), self.digest ^ shape.digest);
        self.last_shape = Some(shape);
        Ok(())
    }

    /// The number of rows, including broken ones.
    pub fn row_count(&self) -> usize {
        self.lines.len() + self.broken.len()
    }

    /// Whether the chunk is large enough that the caller should [take](Self::take) it.
    pub fn is_full(&self) -> bool {
        let rows = self.row_count();
        rows >= CHUNK_ROWS
            || self.text.len() + self.broken_bytes >= CHUNK_BYTES
            || rows * self.columns.len() >= CHUNK_CELLS
    }

    /// Returns the records pushed since the last call as a chunk, or `None` if there are none.
    pub fn take(&mut self) -> Option<Chunk> {
        if self.row_count() == 0 {
            return None;
        }
        self.last_shape = None;
        let lines = mem::take(&mut self.lines);
        // The next chunk is likely to be about as large as this one.
        let next_text = String::with_capacity(self.text.len().min(CHUNK_BYTES));
        let text = Arc::new(mem::replace(&mut self.text, next_text));
        let bytes = text.len()
            + mem::take(&mut self.broken_bytes)
            + lines.len() * self.columns.len() * size_of::<Span>();
        let columns =
            self.columns.drain(..).zip(self.spans.drain(..)).map(|((name, heading), mut spans)| {
                spans.resize(lines.len(), Span::default());
                (name, (heading, Values::Text(TextColumn { text: text.clone(), spans })))
            });
        Some(Chunk {
            columns: columns.collect(),
            locations: Locations::Lines(lines),
            broken: mem::take(&mut self.broken),
            dropped: mem::take(&mut self.dropped),
            bytes,
            digest: self.digest,
        })
    }

    fn shape(&mut self, headings: &Arc<[Heading]>) -> Shape {
        let add = |digest, heading: &Heading| xxh3_64_with_seed(heading.name.as_bytes(), digest);
        Shape {
            headings: headings.clone(),
            indexes: headings.iter().map(|heading| self.index_of(heading)).collect(),
            digest: headings.iter().fold(0, add),
        }
    }

    fn index_of(&mut self, heading: &Heading) -> Option<usize> {
        if self.rules.note_if_dropped(heading, &mut self.dropped) {
            return None;
        }
        let entry = self.columns.entry(heading.name.clone());
        let index = entry.index();
        entry.or_insert_with(|| heading.clone());
        self.spans.resize_with(self.columns.len(), Vec::new);
        Some(index)
    }
}
