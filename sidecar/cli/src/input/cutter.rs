//! Decides where chunks of text end.

use std::{collections::VecDeque, sync::Arc};

use runnel_model::Invalid;
use runnel_text::read::{Chunk, Chunker, Record, Rules};

pub(super) struct Cutter {
    chunker: Chunker,
    /// In the chunks so far.
    rows: u64,
    cuts: VecDeque<u64>,
    first_cut: u64,
}

impl Cutter {
    /// Chunks end after each of `cuts` rows. Between the first and the last of these, they end nowhere else.
    pub(super) fn new(rules: Arc<Rules>, cuts: Vec<u64>) -> Self {
        let first_cut = cuts.first().copied().unwrap_or(0);
        Self {
            chunker: Chunker::new(rules),
            rows: 0,
            cuts: cuts.into_iter().filter(|cut| *cut > 0).collect(),
            first_cut,
        }
    }

    pub(super) fn cut_early(&mut self) -> Option<Chunk> {
        self.may_cut_anywhere().then(|| self.cut()).flatten()
    }

    /// Gives the chunk that the record ends, if it ends one.
    pub(super) fn push(&mut self, record: Record<'_>) -> Result<Option<Chunk>, Invalid> {
        self.chunker.push(record)?;
        let end = self.rows + self.chunker.row_count() as u64;
        let is_due = self.cuts.pop_front_if(|cut| *cut == end).is_some()
            || self.chunker.is_full() && self.may_cut_anywhere();
        Ok(is_due.then(|| self.cut()).flatten())
    }

    fn may_cut_anywhere(&self) -> bool {
        self.cuts.is_empty() || self.rows < self.first_cut
    }

    pub(super) fn cut(&mut self) -> Option<Chunk> {
        self.chunker.take().inspect(|chunk| self.rows += chunk.row_count() as u64)
    }
}
