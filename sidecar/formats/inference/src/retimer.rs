//! Finds the time in batches that already have types.

use std::sync::Arc;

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
        if batch.num_rows() == 0
            || batch.num_rows() > limits::BATCH_ROWS
            || batch.num_columns() > limits::COLUMNS
        {
            // Pass it on: the write path ignores an empty batch, and reports a limit that is
            // exceeded.
            return Ok(batch.clone());
        }
        let chunk = Chunk::unflattened(batch, self.rows, &self.rules)?;
        self.rows += batch.num_rows() as u64;
        self.converter.observe(&chunk)?;
        let retimed = self.converter.convert(&chunk, &drop)?;
        self.converter.finish().map(|()| retimed)
    }
}
