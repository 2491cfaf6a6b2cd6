//! An input that is stored whole or not at all.

use std::io::Read;

use arrow::{
    array::{Array, RecordBatch, new_null_array},
    compute::concat,
    datatypes::Field,
};
use indexmap::IndexMap;
use itertools::Itertools;
use runnel_model::{Invalid, invalid, ipc, limits, text};

use super::{Chunker, Format, Remark, Typist, parse, typist::assemble};

/// All of `input` as one batch, or none if that would take more than `limit_bytes`.
pub fn whole(
    input: impl Read,
    format: Format,
    mut typist: Typist,
    limit_bytes: usize,
    remark: Remark<'_>,
) -> Result<Option<RecordBatch>, Invalid> {
    let (mut chunker, mut parts) = (Chunker::default(), Parts::default());
    let mut add = |chunker: &mut Chunker| {
        let Some(chunk) = chunker.take() else { return Ok(()) };
        parts.add(typist.batch(&chunk, remark)?)?;
        if parts.bytes() > limit_bytes { Err(invalid!("the rows are too large")) } else { Ok(()) }
    };
    let read = parse(input, Some(format), remark, |record| {
        chunker.push(record)?;
        if chunker.is_full() { add(&mut chunker) } else { Ok(()) }
    });
    match read.and_then(|()| add(&mut chunker)) {
        Err(_) if parts.bytes() > limit_bytes => Ok(None),
        read => read.and_then(|()| parts.join()).map(Some),
    }
}

/// Batches whose columns may differ.
#[derive(Default)]
struct Parts {
    batches: Vec<RecordBatch>,
    fields: IndexMap<String, Field>,
    rows: usize,
    cells: usize,
    data_bytes: usize,
}

impl Parts {
    fn add(&mut self, batch: RecordBatch) -> Result<(), Invalid> {
        for field in batch.schema_ref().fields() {
            // An earlier part may have had no value to guess the type from.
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

    /// With the nulls that joining will add.
    fn bytes(&self) -> usize {
        self.data_bytes + (self.rows * self.fields.len() - self.cells) * size_of::<f64>()
    }

    fn join(self) -> Result<RecordBatch, Invalid> {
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
