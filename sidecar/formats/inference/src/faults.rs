//! Collects the rows of a chunk that cannot be converted.

use std::collections::BTreeMap;

use runnel_model::{
    Invalid,
    bad_rows::{BadRow, MarkedBatch},
};
use runnel_records::{Chunk, Rules};

/// The first error of each bad row of one chunk.
pub(crate) struct Faults {
    sets_aside: bool,
    by_row: BTreeMap<usize, Invalid>,
}

impl Faults {
    pub(crate) fn new(rules: &Rules) -> Self {
        Self { sets_aside: rules.sets_aside(), by_row: BTreeMap::new() }
    }

    /// Notes that a row is bad. Fails with `cause` unless bad rows are set aside.
    pub(crate) fn add(&mut self, row: usize, cause: Invalid) -> Result<(), Invalid> {
        if !self.sets_aside {
            return Err(cause);
        }
        self.by_row.entry(row).or_insert(cause);
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_row.is_empty()
    }

    /// Marks the bad rows in the batch that was made from `chunk`, and adds the chunk's broken lines.
    pub(crate) fn mark(self, marked: &mut MarkedBatch, chunk: &Chunk) -> Result<(), Invalid> {
        for (row, cause) in self.by_row {
            marked.mark(row, || BadRow::new(&cause.0, &chunk.row_json(row)))?;
        }
        chunk.broken.iter().cloned().try_for_each(|bad| marked.push(bad))
    }
}
