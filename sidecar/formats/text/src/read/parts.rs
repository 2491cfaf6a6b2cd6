//! Joins the batches of one write.

use arrow::{
    array::{Array, RecordBatch, new_null_array},
    compute::concat,
    datatypes::Field,
};
use indexmap::IndexMap;
use itertools::Itertools;
use runnel_inference::assemble;
use runnel_model::{Invalid, invalid, ipc, limits, text};

/// Collects batches whose columns may differ, to be joined into one.
#[derive(Default)]
pub(super) struct Parts {
    batches: Vec<RecordBatch>,
    fields: IndexMap<String, Field>,
    rows: usize,
    cells: usize,
    data_bytes: usize,
}

impl Parts {
    pub(super) fn add(&mut self, batch: RecordBatch) -> Result<(), Invalid> {
        for field in batch.schema_ref().fields() {
            // An earlier batch may have had no value to guess the type from, so a later guess
            // replaces it.
            let has_no_guess = field.metadata().get(text::GUESS_KEY).is_some_and(String::is_empty);
            if !has_no_guess || !self.fields.contains_key(field.name()) {
                self.fields.insert(field.name().clone(), (**field).clone());
            }
        }
        self.rows += batch.num_rows();
        self.cells += batch.num_rows() * batch.num_columns();
        self.data_bytes += ipc::data_bytes(&batch);
        self.batches.push(batch);
        match self.rows > limits::BATCH_ROWS {
            true => {
                Err(invalid!("the rows are over the limit of {} a request", limits::BATCH_ROWS))
            }
            false => Ok(()),
        }
    }

    /// The size of the joined batch, including the nulls that will fill missing columns.
    pub(super) fn bytes(&self) -> usize {
        self.data_bytes + (self.rows * self.fields.len() - self.cells) * size_of::<f64>()
    }

    pub(super) fn join(self) -> Result<RecordBatch, Invalid> {
        let column = |field: Field| {
            let part = |batch: &RecordBatch| {
                let values = batch.column_by_name(field.name()).cloned();
                values.unwrap_or_else(|| new_null_array(field.data_type(), batch.num_rows()))
            };
            let parts = self.batches.iter().map(part).collect_vec();
            concat(&parts.iter().map(|part| part as &dyn Array).collect_vec())
                .map(|values| (field, values))
        };
        assemble(self.fields.into_values().map(column).try_collect()?, self.rows)
    }
}
