//! Decides where chunks of text end. A resumed write must send its unacknowledged batches exactly
//! as they were first sent, so it dictates their boundaries.

use std::{collections::VecDeque, sync::Arc};

use runnel_model::Invalid;
use runnel_text::read::{Chunk, Chunker, Parsed, Rules};

pub(super) struct Splitter {
    chunker: Chunker,
    /// The number of rows in the chunks so far.
    rows: u64,
    boundaries: VecDeque<u64>,
    first_boundary: u64,
}

impl Splitter {
    /// A chunk ends at each of `boundaries`, which count rows from the start of the input. Between
    /// the first and the last of them, chunks end nowhere else.
    pub(super) fn new(rules: Arc<Rules>, boundaries: Vec<u64>) -> Self {
        let first_boundary = boundaries.first().copied().unwrap_or(0);
        Self {
            chunker: Chunker::new(rules),
            rows: 0,
            boundaries: boundaries.into_iter().filter(|boundary| *boundary > 0).collect(),
            first_boundary,
        }
    }

    /// Ends the current chunk before it is full, unless its end is dictated.
    pub(super) fn split_early(&mut self) -> Option<Chunk> {
        self.may_split_anywhere().then(|| self.split()).flatten()
    }

    /// Adds a record, and returns the chunk if the record completes it.
    pub(super) fn push(&mut self, record: Parsed<'_>) -> Result<Option<Chunk>, Invalid> {
        self.chunker.push(record)?;
        let end = self.rows + self.chunker.row_count() as u64;
        let is_due = self.boundaries.pop_front_if(|boundary| *boundary == end).is_some()
            || self.chunker.is_full() && self.may_split_anywhere();
        Ok(is_due.then(|| self.split()).flatten())
    }

    fn may_split_anywhere(&self) -> bool {
        self.boundaries.is_empty() || self.rows < self.first_boundary
    }

    pub(super) fn split(&mut self) -> Option<Chunk> {
        self.chunker.take().inspect(|chunk| self.rows += chunk.row_count() as u64)
    }
}
