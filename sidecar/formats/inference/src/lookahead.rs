//! Converts an input that can be read only once, such as a pipe.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use runnel_model::{Invalid, limits};
use runnel_records::{Chunk, Remark};

use crate::{converter::Converter, error::InferenceError};

/// Converts chunks in order, but holds them back while they are ambiguous and later chunks may
/// resolve that. It stops waiting once it holds [`limits::LOOKAHEAD_BYTES`].
pub struct Lookahead {
    converter: Converter,
    undecided: VecDeque<Chunk>,
    /// The batches that have not been popped yet, each with its chunk's digest.
    converted: VecDeque<(RecordBatch, u64)>,
    /// How many of the first batches in `converted` are final, and may be popped.
    ready: usize,
    held_bytes: usize,
    /// Whether the whole input has been converted once already, so that no chunk needs to wait.
    is_prescanned: bool,
}

impl Lookahead {
    pub fn new(converter: Converter) -> Self {
        Self {
            converter,
            undecided: VecDeque::new(),
            converted: VecDeque::new(),
            ready: 0,
            held_bytes: 0,
            is_prescanned: false,
        }
    }

    /// Wraps the converter that [`prescan`](crate::prescan()) returned. No chunk is held back.
    pub fn prescanned(converter: Converter) -> Self {
        Self { is_prescanned: true, ..Self::new(converter) }
    }

    /// Adds the next chunk, and converts every chunk that is no longer ambiguous.
    pub fn push(&mut self, chunk: Chunk, remark: Remark<'_>) -> Result<(), Invalid> {
        self.converter.observe(&chunk)?;
        self.held_bytes += chunk.bytes;
        self.undecided.push_back(chunk);
        let may_wait = self.held_bytes < limits::LOOKAHEAD_BYTES;
        match self.converter.decide() {
            Err(InferenceError::Ambiguous(_)) if may_wait => return Ok(()),
            decided => decided?,
        }
        self.convert_all(remark)?;
        match self.converter.needs_confirmation() && !self.is_prescanned {
            true if may_wait => Ok(()),
            true => self.finish(remark),
            false => {
                self.release();
                Ok(())
            }
        }
    }

    /// Whether some chunks are still ambiguous. [`finish`](Self::finish) would fail, and say why.
    pub fn is_undecided(&self) -> bool {
        !self.undecided.is_empty()
    }

    /// Releases all rows, or fails if some are still ambiguous. Call it at the end of the input, or
    /// when the wait for more has timed out.
    pub fn finish(&mut self, remark: Remark<'_>) -> Result<(), Invalid> {
        self.convert_all(remark)?;
        self.converter.finish()?;
        self.release();
        Ok(())
    }

    /// Returns the next batch that is ready, with its chunk's digest.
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
