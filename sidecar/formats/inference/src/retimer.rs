//! Finds the time in batches that already have types.

use std::{slice, sync::Arc};

use arrow::array::RecordBatch;
use runnel_model::{Invalid, limits};
use runnel_records::{Chunk, Rules};

use crate::converter::Converter;

/// Finds the time column of Arrow Flight batches by the same rules as for files. The other columns
/// keep their types, which the write path checks.
pub struct Retimer {
    rules: Arc<Rules>,
    converter: Converter,
    rows: u64,
}

impl Retimer {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self { converter: Converter::new(rules.clone()).without_checks(), rules, rows: 0 }
    }

    /// Returns `batch` with its time in `event_time`. An ambiguous batch is refused at once,
    /// because the client may not send the next before this one is answered.
    pub fn retime(&mut self, batch: &RecordBatch) -> Result<RecordBatch, Invalid> {
        Ok(self.retime_all(slice::from_ref(batch))?.remove(0))
    }

    /// Like [`Self::retime`], but a later batch may settle what an earlier one leaves open.
    pub fn retime_all(&mut self, batches: &[RecordBatch]) -> Result<Vec<RecordBatch>, Invalid> {
        let is_unfit = |batch: &RecordBatch| {
            batch.num_rows() == 0
                || batch.num_rows() > limits::BATCH_ROWS
                || batch.num_columns() > limits::COLUMNS
        };
        if batches.is_empty() || batches.iter().any(is_unfit) {
            // The write path ignores an empty batch, and reports a limit that is exceeded.
            return Ok(batches.to_vec());
        }
        let mut chunks = Vec::new();
        for batch in batches {
            let chunk = Chunk::unflattened(batch, self.rows, &self.rules)?;
            self.rows += batch.num_rows() as u64;
            self.converter.observe(&chunk)?;
            chunks.push(chunk);
        }
        let retimed = chunks
            .iter()
            .map(|chunk| self.converter.convert(chunk, &drop))
            .collect::<Result<_, _>>()?;
        self.converter.finish().map(|()| retimed)
    }
}
