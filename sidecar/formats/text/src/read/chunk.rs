//! Records, gathered by column.

use std::{fmt, mem, sync::Arc};

use arrow::{array::ArrayRef, datatypes::FieldRef};
use indexmap::IndexMap;
use runnel_model::{Invalid, Name, invalid, limits};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Rules, excerpt};

const CHUNK_ROWS: usize = 8_192;
const CHUNK_BYTES: usize = 1 << 20;
const CHUNK_CELLS: usize = 1 << 18;

/// What the input calls a column.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Heading {
    pub(super) name: Name,
    /// With dots where a nested value's name has underscores.
    pub(super) path: Name,
    /// How many objects lie around it, below the record.
    pub(super) depth: usize,
    pub(super) origin: Origin,
    pub(super) captions: Captions,
}

/// What a CSV file says of its times outside the header.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Captions {
    /// What the rows of units have under the time column.
    pub(super) unit: String,
    /// The zone that the preamble names.
    pub(super) zone: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Named,
    /// A first column with no name, as pandas writes its index.
    Index,
    /// A value of the object that wraps the records.
    Wrapper,
}

impl Heading {
    pub(super) fn new(name: Name) -> Self {
        Self {
            path: name.clone(),
            name,
            depth: 0,
            origin: Origin::Named,
            captions: Captions::default(),
        }
    }

    /// For the column at `index`, from 0.
    pub(super) fn unnamed(index: usize) -> Result<Self, Invalid> {
        let origin = if index == 0 { Origin::Index } else { Origin::Named };
        Ok(Self { origin, ..Self::new(format!("column_{}", index + 1).parse()?) })
    }

    pub(super) fn nested(keys: &[&str]) -> Result<Self, Invalid> {
        let path = keys.join(".").parse()?;
        Ok(Self { path, depth: keys.len() - 1, ..Self::new(keys.join("_").parse()?) })
    }

    pub(super) fn is_called(&self, name: &Name) -> bool {
        self.name == *name
            || self.path == *name
            || self.path.contains(',') && self.in_a_flag() == **name
    }

    /// A flag parts names by commas, so it leaves out those in a name.
    pub(super) fn in_a_flag(&self) -> String {
        self.path.replace(',', "")
    }

    /// Whether `name` names this column, or an object around it.
    pub(super) fn is_within(&self, name: &Name) -> bool {
        let rest = self.path.strip_prefix(&**name);
        self.is_called(name) || self.depth > 0 && rest.is_some_and(|rest| rest.starts_with('.'))
    }
}

/// What a cell's quotes, or their absence, say of it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Quoting {
    #[default]
    Null,
    /// An unquoted CSV cell, which may spell any type.
    Bare,
    /// Its quotes say nothing: the cell needs them, or its whole row has them.
    Quoted,
    /// A JSON string, or a CSV cell whose quotes can only mark it as text.
    Text,
    /// A JSON number or boolean, whose spelling is fixed.
    Literal,
}

/// Where a cell is in its record's or its chunk's text.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    start: u32,
    end: u32,
    pub(super) quoting: Quoting,
}

impl Span {
    /// The limits on records and chunks keep offsets far below 4 GiB.
    pub(super) fn new(start: usize, end: usize, quoting: Quoting) -> Self {
        Self { start: start as u32, end: end as u32, quoting }
    }

    pub(super) fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    /// Appends `cell` to `text`.
    pub(super) fn appended(text: &mut String, cell: &str, quoting: Quoting) -> Self {
        text.push_str(cell);
        Self::new(text.len() - cell.len(), text.len(), quoting)
    }

    pub(super) fn shifted(self, bytes: usize) -> Self {
        Self::new(self.start as usize + bytes, self.end as usize + bytes, self.quoting)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub(super) text: &'a str,
    pub(super) quoting: Quoting,
}

/// One row of text.
pub struct Record<'a> {
    pub(super) line: u64,
    /// The same allocation for as long as they stay the same.
    pub(super) headings: &'a Arc<[Heading]>,
    pub(super) text: &'a str,
    pub(super) spans: &'a [Span],
}

/// A column of text.
#[derive(Clone)]
pub(super) struct Texts {
    pub(super) text: Arc<String>,
    pub(super) spans: Vec<Span>,
}

impl Texts {
    pub(super) fn cells(&self) -> impl ExactSizeIterator<Item = Cell<'_>> {
        (0..self.spans.len()).map(|row| self.cell(row))
    }

    #[inline]
    pub(super) fn cell(&self, row: usize) -> Cell<'_> {
        let span = self.spans[row];
        Cell { text: &self.text[span.range()], quoting: span.quoting }
    }
}

pub(super) enum Values {
    Text(Texts),
    Typed(FieldRef, ArrayRef),
}

/// Some rows of the input, by column.
pub struct Chunk {
    pub(super) places: Places,
    pub(super) columns: IndexMap<Name, (Heading, Values)>,
    /// The entries of `drop` that have left a column out.
    pub(super) dropped: Vec<Name>,
    pub(super) bytes: usize,
    /// Of the input up to the chunk's end, however it was cut.
    pub digest: u64,
}

pub(super) enum Places {
    Lines(Vec<u64>),
    Rows { before: u64, count: usize },
}

impl Places {
    pub(super) fn of(&self, row: usize) -> Place {
        match self {
            Self::Lines(lines) => Place::Line(lines[row]),
            Self::Rows { before, .. } => Place::Row(before + row as u64 + 1),
        }
    }
}

impl Chunk {
    pub fn row_count(&self) -> usize {
        match &self.places {
            Places::Lines(lines) => lines.len(),
            Places::Rows { count, .. } => *count,
        }
    }
}

/// Where a user can find a row.
#[derive(Debug, Clone, Copy)]
pub(super) enum Place {
    Line(u64),
    Row(u64),
}

impl Place {
    pub(super) fn fault(self, column: &str, cause: impl fmt::Display) -> Invalid {
        invalid!("{self}, column {column:?}: {cause}")
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Row(row) => write!(f, "row {row}"),
        }
    }
}

/// A value that is kept to be shown in a message.
#[derive(Debug, Clone)]
pub(super) struct Example {
    pub(super) place: Place,
    pub(super) text: String,
}

impl Example {
    /// Fills `slot` if it is empty.
    pub(super) fn keep_first(slot: &mut Option<Self>, place: Place, text: &str) {
        slot.get_or_insert_with(|| Self { place, text: excerpt(text).into() });
    }

    /// `cause` continues a sentence that starts with the value.
    pub(super) fn fault(&self, column: &str, cause: impl fmt::Display) -> Invalid {
        self.place.fault(column, format_args!("{:?} {cause}", self.text))
    }
}

pub struct Chunker {
    rules: Arc<Rules>,
    lines: Vec<u64>,
    text: String,
    columns: IndexMap<Name, Heading>,
    /// For each column.
    spans: Vec<Vec<Span>>,
    dropped: Vec<Name>,
    last_shape: Option<Shape>,
    digest: u64,
}

/// What is worked out once for all the records that have the same headings.
struct Shape {
    headings: Arc<[Heading]>,
    /// Where each is in the chunk's columns, unless it is dropped.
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
            dropped: Vec::new(),
            last_shape: None,
            digest: 0,
        }
    }

    pub fn push(&mut self, record: Record<'_>) -> Result<(), Invalid> {
        let Record { line, headings, text, spans } = record;
        let shape = match self.last_shape.take() {
            Some(shape) if Arc::ptr_eq(&shape.headings, headings) => shape,
            _ => self.shape(headings),
        };
        if self.columns.len() > limits::COLUMNS {
            return Err(invalid!("line {line}: over the limit of {} columns", limits::COLUMNS));
        }
        if self.text.len() > limits::REQUEST_BYTES {
            return Err(invalid!("line {line}: the batch is over the limit of 64 MiB"));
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

    pub fn row_count(&self) -> usize {
        self.lines.len()
    }

    pub fn is_full(&self) -> bool {
        let rows = self.row_count();
        rows >= CHUNK_ROWS
            || self.text.len() >= CHUNK_BYTES
            || rows * self.columns.len() >= CHUNK_CELLS
    }

    /// What has been pushed since the last call, if anything.
    pub fn take(&mut self) -> Option<Chunk> {
        if self.lines.is_empty() {
            return None;
        }
        self.last_shape = None;
        let lines = mem::take(&mut self.lines);
        // The next chunk is likely to be as large.
        let room = String::with_capacity(self.text.len().min(CHUNK_BYTES));
        let text = Arc::new(mem::replace(&mut self.text, room));
        let bytes = text.len() + lines.len() * self.columns.len() * size_of::<Span>();
        let columns =
            self.columns.drain(..).zip(self.spans.drain(..)).map(|((name, heading), mut spans)| {
                spans.resize(lines.len(), Span::default());
                (name, (heading, Values::Text(Texts { text: text.clone(), spans })))
            });
        Some(Chunk {
            columns: columns.collect(),
            places: Places::Lines(lines),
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
        if is_dropped(heading, &self.rules, &mut self.dropped) {
            return None;
        }
        let entry = self.columns.entry(heading.name.clone());
        let index = entry.index();
        entry.or_insert_with(|| heading.clone());
        self.spans.resize_with(self.columns.len(), Vec::new);
        Some(index)
    }
}

/// Also adds the entries of `drop` that name the column to `dropped`.
pub(super) fn is_dropped(heading: &Heading, rules: &Rules, dropped: &mut Vec<Name>) -> bool {
    let mut is_named = false;
    for name in rules.settings.drop.iter().filter(|name| heading.is_within(name)) {
        is_named = true;
        if !dropped.contains(name) {
            dropped.push(name.clone());
        }
    }
    is_named
}
