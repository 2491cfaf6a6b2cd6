//! `aggregate`: one running row for each key.

mod accumulator;
mod check;
mod window;

use std::{collections::HashMap, hash::Hash};

use accumulator::Measure;
use arrow::{
    array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array},
    compute::{cast, kernels::numeric, take},
    datatypes::DataType,
};
use bytes::Bytes;
use runnel_model::{ColumnType, Invalid, Name, Schema, invalid, unsigned_zero};

use crate::{Tally, memory::Memory, table};

#[derive(Debug, Clone)]
pub(crate) struct Aggregation {
    /// `event_time`, the keys, then each aggregate's argument.
    pub(crate) input: Schema,
    /// `event_time`, a window's bounds if it shows them, the keys, then the aggregates.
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

/// The groups that a batch touches, in the order of their first rows.
struct Groups<K> {
    numbers: HashMap<K, usize>,
    /// Where each is stored.
    keys: Vec<Bytes>,
    first_rows: Vec<u32>,
    /// A row with one of its groups, in order of the rows.
    members: Vec<(usize, usize)>,
}

impl<K: Hash + Eq> Groups<K> {
    fn new() -> Self {
        Self {
            numbers: HashMap::new(),
            keys: Vec::new(),
            first_rows: Vec::new(),
            members: Vec::new(),
        }
    }

    fn add(&mut self, row: usize, group: K, key: impl FnOnce() -> Bytes) {
        let number = *self.numbers.entry(group).or_insert_with(|| {
            self.keys.push(key());
            self.first_rows.push(row as u32);
            self.keys.len() - 1
        });
        self.members.push((row, number));
    }
}

impl Aggregation {
    /// Adds `input` to the running rows in `memory`, and gives those that it has updated.
    pub(crate) fn update(
        &self,
        input: &RecordBatch,
        memory: &mut Memory<'_>,
        now_nanos: i64,
        tally: &mut Tally,
    ) -> Result<RecordBatch, Invalid> {
        let (keys, mut groups) = (self.keys(input)?, Groups::new());
        for (row, key) in keys.iter().enumerate() {
            match table::check_key(key) {
                Ok(()) => groups.add(row, key, || key.clone()),
                Err(cause) => tally.fail(cause),
            }
        }
        let state = self.accumulate(input, &groups, memory, tally)?;
        let rows = RecordBatch::try_new(
            self.schema.arrow().clone(),
            self.columns(input, &groups.first_rows, &state)?,
        )?;
        store(&rows, &state, groups.keys, memory, now_nanos)?;
        Ok(rows)
    }

    fn key_columns<'a>(&self, input: &'a RecordBatch) -> &'a [ArrayRef] {
        &input.columns()[1..=self.key.len()]
    }

    fn keys(&self, input: &RecordBatch) -> Result<Vec<Bytes>, Invalid> {
        table::encode_keys(self.key_columns(input), input.num_rows())
    }

    /// One column for each part, which is null for a key that is new.
    fn stored_state(&self, keys: &[Bytes], memory: &Memory<'_>) -> Result<Vec<ArrayRef>, Invalid> {
        let values = keys.iter().map(|key| memory.get(key)).collect::<Result<Vec<_>, _>>()?;
        let kinds = || self.parts.iter().map(|part| part.kind);
        let nulls: Vec<_> = kinds().map(|kind| new_null_array(&kind.arrow(), 1)).collect();
        let blank = table::encode(&nulls, 1)?.concat();
        let states = values.iter().map(|value| match value {
            Some(value) => table::split(value).map(|(_, _, state)| state),
            None => Ok(&blank[..]),
        });
        table::decode(kinds(), &states.collect::<Result<Vec<_>, _>>()?)
    }

    /// A row counts in all of its groups and aggregates, or in none.
    fn accumulate<K>(
        &self,
        input: &RecordBatch,
        groups: &Groups<K>,
        memory: &Memory<'_>,
        tally: &mut Tally,
    ) -> Result<Vec<ArrayRef>, Invalid> {
        let parts = self.parts.iter().zip(self.stored_state(&groups.keys, memory)?);
        let mut accumulators = parts
            .map(|(part, state)| part.measure.start(&state, input.column(part.input)))
            .collect::<Result<Vec<_>, _>>()?;
        for of_row in groups.members.chunk_by(|one, other| one.0 == other.0) {
            if !of_row
                .iter()
                .all(|&(row, group)| accumulators.iter().all(|it| it.admits(row, group)))
            {
                tally.fail(invalid!("the row would overflow a sum"));
                continue;
            }
            for &(row, group) in of_row {
                accumulators.iter_mut().for_each(|accumulator| accumulator.add(row, group));
            }
        }
        accumulators.into_iter().map(|accumulator| accumulator.finish()).collect()
    }

    /// Those of [`Self::schema`], with a row for each group.
    fn columns(
        &self,
        input: &RecordBatch,
        first_rows: &[u32],
        state: &[ArrayRef],
    ) -> Result<Vec<ArrayRef>, Invalid> {
        let first_rows = UInt32Array::from(first_rows.to_vec());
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
        Ok(columns)
    }
}

/// Leaves out a new group of which every row has failed.
fn store(
    rows: &RecordBatch,
    state: &[ArrayRef],
    keys: Vec<Bytes>,
    memory: &mut Memory<'_>,
    now_nanos: i64,
) -> Result<(), Invalid> {
    let values = table::values(rows, &table::encode(state, rows.num_rows())?, now_nanos)?;
    for (group, (key, value)) in keys.into_iter().zip(values).enumerate() {
        if state[0].is_valid(group) {
            memory.put(key, value);
        }
    }
    Ok(())
}
