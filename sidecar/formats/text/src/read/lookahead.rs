//! For an input that can be read only once.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use runnel_model::{Invalid, limits};

use super::{Chunk, Converter, Refusal, Remark};

/// Converts chunks in order, but holds them back while later ones may settle a doubt about them.
pub struct Lookahead {
    converter: Converter,
    undecided: VecDeque<Chunk>,
    /// With their digests.
    converted: VecDeque<(RecordBatch, u64)>,
    /// How many of those are beyond doubt.
    ready: usize,
    held_bytes: usize,
    /// Whether the whole input has been converted before, so that nothing needs to wait.
    is_rehearsed: bool,
}

impl Lookahead {
    pub fn new(converter: Converter) -> Self {
        Self {
            converter,
            undecided: VecDeque::new(),
            converted: VecDeque::new(),
            ready: 0,
            held_bytes: 0,
            is_rehearsed: false,
        }
    }

    /// For the converter of a [rehearsal](super::rehearse).
    pub fn rehearsed(converter: Converter) -> Self {
        Self { is_rehearsed: true, ..Self::new(converter) }
    }

    pub fn push(&mut self, chunk: Chunk, remark: Remark<'_>) -> Result<(), Invalid> {
        self.converter.observe(&chunk)?;
        self.held_bytes += chunk.bytes;
        self.undecided.push_back(chunk);
        let may_wait = self.held_bytes < limits::LOOKAHEAD_BYTES;
        match self.converter.decide() {
            Err(Refusal::Doubt(_)) if may_wait => return Ok(()),
            decided => decided?,
        }
        self.convert_all(remark)?;
        match self.converter.is_in_doubt() && !self.is_rehearsed {
            true if may_wait => Ok(()),
            true => self.finish(remark),
            false => {
                self.release();
                Ok(())
            }
        }
    }

    /// Whether chunks wait for a decision. [`finish`](Self::finish) refuses them, and says why.
    pub fn is_undecided(&self) -> bool {
        !self.undecided.is_empty()
    }

    /// For the input's end, or the end of the wait for more.
    pub fn finish(&mut self, remark: Remark<'_>) -> Result<(), Invalid> {
        self.convert_all(remark)?;
        self.converter.finish()?;
        self.release();
        Ok(())
    }

    /// The batch for the next chunk, with that chunk's digest.
    pub fn pop(&mut self) -> Option<(RecordBatch, u64)> {
        self.ready = self.ready.checked_sub(1)?;
        self.converted.pop_front()
    }

    pub fn converter(&self) -> &Converter {
        &self.converter
    }

    fn convert_all(&mut self, remark: Remark<'_>) -> Result<(), Invalid> {
        while let Some(chunk) = self.undecided.pop_front() {
            self.converted.push_back((self.converter.convert(&chunk, remark)?, chunk.digest));
        }
        Ok(())
    }

    fn release(&mut self) {
        self.ready = self.converted.len();
        self.held_bytes = 0;
    }
}
