//! Collects the rows that a batch works with, so that they are decoded and merged column by column.

use arrow::{
    array::{Array, RecordBatch, UInt32Array},
    compute::{concat_batches, take},
};
use bytes::Bytes;
use runnel_model::Invalid;
use runnel_rows::Layout;

/// The input's rows, followed by the stored rows that have been added. Each is known by its index.
pub(super) struct Versions<'a> {
    input: &'a RecordBatch,
    stored: Vec<Bytes>,
    /// Pairs of an input row and the version whose values fill its nulls, in the order of the rows.
    merges: Vec<(u32, u32)>,
}

impl<'a> Versions<'a> {
    pub(super) fn new(input: &'a RecordBatch) -> Self {
        Self { input, stored: Vec::new(), merges: Vec::new() }
    }

    pub(super) fn add(&mut self, stored: Bytes) -> u32 {
        self.stored.push(stored);
        (self.input.num_rows() + self.stored.len() - 1) as u32
    }

    pub(super) fn merge(&mut self, row: u32, earlier: u32) {
        self.merges.push((row, earlier));
    }

    pub(super) fn finish(self, layout: &Layout) -> Result<RecordBatch, Invalid> {
        let schema = layout.schema.arrow();
        let all = match self.stored.is_empty() {
            true => self.input.clone(),
            false => concat_batches(schema, [self.input, &layout.decode_rows(&self.stored)?])?,
        };
        let merged = all.columns().iter().map(|column| {
            if self.merges.is_empty() || column.null_count() == 0 {
                return Ok(column.clone());
            }
            let mut sources: Vec<u32> = (0..all.num_rows() as u32).collect();
            for &(row, earlier) in
                self.merges.iter().filter(|(row, _)| column.is_null(*row as usize))
            {
                sources[row as usize] = sources[earlier as usize];
            }
            take(column, &UInt32Array::from(sources), None)
        });
        Ok(RecordBatch::try_new(schema.clone(), merged.collect::<Result<_, _>>()?)?)
    }
}
