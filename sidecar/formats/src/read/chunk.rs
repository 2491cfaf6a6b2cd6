//! Records, gathered into columns of text.

use std::{mem, sync::Arc};

use arrow::array::{ArrayBuilder, StringArray, StringBuilder};
use indexmap::IndexMap;
use runnel_model::{Invalid, Name, invalid, limits, text};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Cell, Record};

const CHUNK_ROWS: usize = 8_192;
const CHUNK_BYTES: usize = 1 << 20;
const CHUNK_CELLS: usize = 1 << 18;

/// Some records, by column.
pub struct Chunk {
    pub(super) lines: Vec<u64>,
    pub(super) columns: IndexMap<Name, Texts<StringArray>>,
    /// Of every cell and its column's name up to the chunk's end, however the input was cut.
    pub digest: u64,
}

pub(super) struct Texts<T> {
    pub(super) cells: T,
    /// Whether any value was a JSON string.
    pub(super) has_quoted: bool,
}

impl Chunk {
    pub fn row_count(&self) -> usize {
        self.lines.len()
    }
}

#[derive(Default)]
pub struct Chunker {
    lines: Vec<u64>,
    columns: IndexMap<Name, Texts<StringBuilder>>,
    bytes: usize,
    /// The last record's names, and where each is in `columns`.
    places: Option<(Arc<[Name]>, Vec<usize>)>,
    digest: u64,
}

impl Chunker {
    pub fn push(&mut self, Record { line, names, cells }: Record<'_>) -> Result<(), Invalid> {
        let places = match self.places.take().filter(|(known, _)| Arc::ptr_eq(known, names)) {
            Some((_, places)) => places,
            None => names.iter().map(|name| self.place(name)).collect(),
        };
        if self.columns.len() > limits::COLUMNS {
            return Err(invalid!("line {line}: over the limit of {} columns", limits::COLUMNS));
        }
        for ((name, place), cell) in names.iter().zip(&places).zip(cells) {
            let (column, text) = (&mut self.columns[*place], cell.text());
            let Some(missing) = self.lines.len().checked_sub(column.cells.len()) else {
                return Err(invalid!("line {line}: column {name:?} appears twice"));
            };
            if missing > 0 {
                column.cells.append_nulls(missing);
            }
            column.cells.append_option(text);
            column.has_quoted |= matches!(cell, Cell::Quoted(_)) && text::value(text).is_some();
            self.bytes += text.map_or(0, str::len);
            for part in [name, text.unwrap_or_default()] {
                self.digest = xxh3_64_with_seed(part.as_bytes(), self.digest);
            }
        }
        self.lines.push(line);
        self.places = Some((names.clone(), places));
        Ok(())
    }

    pub fn row_count(&self) -> usize {
        self.lines.len()
    }

    pub fn is_full(&self) -> bool {
        let rows = self.row_count();
        rows >= CHUNK_ROWS || self.bytes >= CHUNK_BYTES || rows * self.columns.len() >= CHUNK_CELLS
    }

    /// What has been pushed since the last call, if anything.
    pub fn take(&mut self) -> Option<Chunk> {
        let Self { lines, columns, digest, .. } =
            mem::replace(self, Self { digest: self.digest, ..Self::default() });
        let columns = columns.into_iter().map(|(name, Texts { mut cells, has_quoted })| {
            cells.append_nulls(lines.len().saturating_sub(cells.len()));
            (name, Texts { cells: cells.finish(), has_quoted })
        });
        let columns = columns.collect();
        (!lines.is_empty()).then_some(Chunk { lines, columns, digest })
    }

    fn place(&mut self, name: &Name) -> usize {
        let entry = self.columns.entry(name.clone());
        let place = entry.index();
        entry.or_insert_with(|| Texts {
            cells: StringBuilder::with_capacity(0, 0),
            has_quoted: false,
        });
        place
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_tells_columns_apart() {
        let digest = |names: [&str; 2]| {
            let (mut chunker, names) =
                (Chunker::default(), names.map(|it| it.parse().unwrap()).into());
            let cells = &["1", "2"].map(|it| Cell::Plain(it.into()));
            chunker.push(Record { line: 1, names: &names, cells }).unwrap();
            chunker.digest
        };
        assert_ne!(digest(["a", "b"]), digest(["b", "a"]));
    }
}
