//! Reads a whole input into one batch, so that it is stored entirely or not at all.

use std::{cell::Cell, io::Read, sync::Arc};

use arrow::{
    array::{Array, RecordBatch, new_null_array},
    compute::concat,
    datatypes::Field,
};
use indexmap::IndexMap;
use itertools::Itertools;
use runnel_inference::{Replay, assemble, prescan, with_choice};
use runnel_model::{Invalid, invalid, ipc, limits, text};
use runnel_records::{Chunk, Pass, Remark, Rules};

use super::parser::{Format, Parser};

/// Bounds the size of the chunks relative to the limit on the text. A cell takes 12 bytes in a
/// chunk, and at least one byte of text.
const CHUNK_BYTES_PER_BYTE: usize = 16;

/// The result of [`whole`]: the rows, and messages for the user about the choices that were made.
pub struct Whole {
    pub batch: RecordBatch,
    pub remarks: Vec<String>,
}

/// Reads all of an input into one batch. Returns `None` if its text or its rows would take more
/// than `limit_bytes`. `open` returns the input from its start, and is called once for each pass.
pub fn whole<R: Read>(
    open: impl FnMut() -> R,
    format: Option<Format>,
    rules: &Arc<Rules>,
    limit_bytes: usize,
) -> Result<Option<Whole>, Invalid> {
    let is_too_large = Cell::new(false);
    let check = |is_over| {
        is_too_large.set(is_too_large.get() || is_over);
        if is_too_large.get() { Err(invalid!("the rows are too large")) } else { Ok(()) }
    };
    let mut body =
        Body { open, parser: Parser::new(rules.clone(), format), limit_bytes, check: &check };
    let prescanned = prescan(&mut body, rules, |parts: &mut Parts, batch| {
        parts.add(batch)?;
        check(parts.bytes() > limit_bytes)
    });
    if is_too_large.get() {
        return Ok(None);
    }
    let prescanned = prescanned?;
    let batch = with_choice(prescanned.kept.join()?, rules);
    Ok(Some(Whole { batch, remarks: prescanned.remarks }))
}

struct Body<'a, F> {
    open: F,
    parser: Parser,
    limit_bytes: usize,
    /// Takes whether a limit is exceeded. Once that has been true, every call fails.
    check: &'a dyn Fn(bool) -> Result<(), Invalid>,
}

impl<R: Read, F: FnMut() -> R> Replay for Body<'_, F> {
    fn replay(
        &mut self,
        remark: Remark<'_>,
        take: &mut dyn FnMut(Chunk) -> Result<(), Invalid>,
    ) -> Result<Pass, Invalid> {
        (self.check)(false)?;
        let mut text = (self.open)().take((self.limit_bytes as u64).saturating_add(1));
        // Chunks need their own limit: each record repeats its wrapper's values, so they can be far
        // larger than the text.
        let mut chunk_bytes_left = self.limit_bytes.saturating_mul(CHUNK_BYTES_PER_BYTE);
        let pass = self.parser.chunks(&mut text, remark, &mut |chunk| {
            chunk_bytes_left = chunk_bytes_left.saturating_sub(chunk.bytes);
            (self.check)(chunk_bytes_left == 0).and_then(|()| take(chunk))
        });
        (self.check)(text.limit() == 0).and(pass)
    }
}

/// Collects batches whose columns may differ, to be joined into one.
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
