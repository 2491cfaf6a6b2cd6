//! `aggregate`: one running row for each key.

mod accumulator;
mod check;

use std::collections::HashMap;

use accumulator::Measure;
use arrow::{
    array::{ArrayRef, RecordBatch, UInt32Array, new_null_array},
    compute::{cast, kernels::numeric, take},
    datatypes::DataType,
};
use bytes::Bytes;
use runnel_model::{ColumnType, Invalid, Name, Schema, invalid, unsigned_zero};

use crate::{Failures, table};

#[derive(Debug, Clone)]
pub(crate) struct Aggregation {
    /// `event_time`, the keys, then each aggregate's argument.
    pub(crate) input: Schema,
    /// `event_time`, the keys, then the aggregates.
    pub(crate) schema: Schema,
    pub(crate) key: Vec<Name>,
    /// What is stored for each key. The first is the greatest event time.
    parts: Vec<Part>,
    outputs: Vec<Output>,
}

#[derive(Debug, Clone)]
struct Part {
    measure: Measure,
    /// The input column that it measures.
    input: usize,
    kind: ColumnType,
}

/// How an aggregate's value comes from the parts.
#[derive(Debug, Clone)]
enum Output {
    Part(usize),
    Mean { sum: usize, count: usize },
}

/// The keys that a batch holds, in the order of their first rows.
#[derive(Default)]
struct Groups {
    keys: Vec<Bytes>,
    first_rows: Vec<u32>,
    /// Each row with its group. Rows with a key that is too long are left out.
    members: Vec<(usize, usize)>,
}

impl Aggregation {
    /// Adds `input` to the state that `stored` finds. Gives the updated rows, and the table's
    /// record for each.
    pub(crate) fn update<E: From<Invalid>>(
        &self,
        input: &RecordBatch,
        mut stored: impl FnMut(&[u8]) -> Result<Option<Bytes>, E>,
        failures: &mut Failures,
    ) -> Result<(RecordBatch, Vec<(Bytes, Bytes)>), E> {
        let groups = self.group(input, failures)?;
        let values = groups.keys.iter().map(|key| stored(key)).collect::<Result<Vec<_>, E>>()?;
        let state = self.accumulate(input, &groups, &self.decode_state(&values)?, failures)?;
        let rows = self.rows(input, &groups, &state)?;
        let state = table::encode(&state, rows.num_rows())?;
        let values = table::values(&rows, &state)?;
        Ok((rows, groups.keys.into_iter().zip(values).collect()))
    }

    fn key_columns<'a>(&self, input: &'a RecordBatch) -> &'a [ArrayRef] {
        &input.columns()[1..=self.key.len()]
    }

    fn group(&self, input: &RecordBatch, failures: &mut Failures) -> Result<Groups, Invalid> {
        let keys = table::encode_keys(self.key_columns(input), input.num_rows())?;
        let mut groups = Groups::default();
        let mut numbers = HashMap::new();
        for (row, key) in keys.iter().enumerate() {
            if let Err(cause) = table::check_key(key) {
                failures.count(cause);
                continue;
            }
            let group = *numbers.entry(key).or_insert_with(|| {
                groups.keys.push(key.clone());
                groups.first_rows.push(row as u32);
                groups.keys.len() - 1
            });
            groups.members.push((row, group));
        }
        Ok(groups)
    }

    /// One column for each part, which is null for a key that is new.
    fn decode_state(&self, values: &[Option<Bytes>]) -> Result<Vec<ArrayRef>, Invalid> {
        let nulls: Vec<_> =
            self.parts.iter().map(|part| new_null_array(&part.kind.arrow(), 1)).collect();
        let blank = table::encode(&nulls, 1)?.concat();
        let states = values.iter().map(|value| match value {
            Some(value) => table::split(value).map(|(_, _, state)| state),
            None => Ok(&blank[..]),
        });
        table::decode(&nulls, &states.collect::<Result<Vec<_>, _>>()?)
    }

    fn accumulate(
        &self,
        input: &RecordBatch,
        groups: &Groups,
        state: &[ArrayRef],
        failures: &mut Failures,
    ) -> Result<Vec<ArrayRef>, Invalid> {
        let parts = self.parts.iter().zip(state);
        let mut accumulators = parts
            .map(|(part, state)| part.measure.start(state, input.column(part.input)))
            .collect::<Result<Vec<_>, _>>()?;
        for &(row, group) in &groups.members {
            if accumulators.iter().all(|accumulator| accumulator.admits(row, group)) {
                accumulators.iter_mut().for_each(|accumulator| accumulator.add(row, group));
            } else {
                failures.count(invalid!("the row would overflow a sum"));
            }
        }
        accumulators.into_iter().map(|accumulator| accumulator.finish()).collect()
    }

    fn rows(
        &self,
        input: &RecordBatch,
        groups: &Groups,
        state: &[ArrayRef],
    ) -> Result<RecordBatch, Invalid> {
        let first_rows = UInt32Array::from(groups.first_rows.clone());
        let mut columns = vec![state[0].clone()];
        for key in self.key_columns(input) {
            columns.push(unsigned_zero(&take(key, &first_rows, None)?));
        }
        let double = |part: usize| cast(&state[part], &DataType::Float64);
        for output in &self.outputs {
            columns.push(match *output {
                Output::Part(part) => state[part].clone(),
                Output::Mean { sum, count } => numeric::div(&double(sum)?, &double(count)?)?,
            });
        }
        Ok(RecordBatch::try_new(self.schema.arrow().clone(), columns)?)
    }
}
