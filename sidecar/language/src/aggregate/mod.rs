//! `aggregate`: one running row for each key.

mod accumulator;
mod check;
mod groups;
mod window;

use std::hash::Hash;

use accumulator::Measure;
use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array},
    compute::{
        cast,
        kernels::{length::length, numeric},
        take,
    },
    datatypes::{DataType, Int32Type},
};
use bytes::Bytes;
use groups::Groups;
use runnel_model::{ColumnType, Invalid, Name, Schema, invalid, unsigned_zero};

use crate::{Tally, memory::Memory, table};

/// Enough for a number of any type.
const PART_BYTES: usize = 17;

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

impl Aggregation {
    /// Adds `input` to the running rows in `memory`, and gives those that it has updated. If those would
    /// pass `most_bytes`, it changes none.
    pub(crate) fn update(
        &self,
        input: &RecordBatch,
        memory: &mut Memory<'_>,
        now_nanos: i64,
        most_bytes: usize,
        tally: &mut Tally,
    ) -> Result<Option<RecordBatch>, Invalid> {
        let (keys, mut groups) = (self.keys(input)?, self.no_groups(input)?);
        for (row, key) in keys.iter().enumerate() {
            match table::check_key(key) {
                Ok(()) => groups.add(row, key, memory, || Bytes::copy_from_slice(key))?,
                Err(cause) => tally.fail(cause),
            }
            if groups.bytes > most_bytes {
                return Ok(None);
            }
        }
        let state = self.accumulate(input, &groups, tally)?;
        let rows = RecordBatch::try_new(
            self.schema.arrow().clone(),
            self.columns(input, &groups.first_rows, &state)?,
        )?;
        store(&rows, &state, groups.keys, memory, now_nanos).map(|()| Some(rows))
    }

    /// A record has each part twice: in its row, and in its state.
    fn no_groups<K: Hash + Eq>(&self, input: &RecordBatch) -> Result<Groups<K>, Invalid> {
        let mut text_bytes = vec![0; input.num_rows()];
        for part in
            self.parts.iter().filter(|it| matches!(it.kind, ColumnType::String | ColumnType::Blob))
        {
            let lengths = length(input.column(part.input))?;
            for (bytes, length) in text_bytes.iter_mut().zip(lengths.as_primitive::<Int32Type>()) {
                *bytes += 2 * length.unwrap_or(0) as usize;
            }
        }
        Ok(Groups::new(2 * PART_BYTES * self.parts.len(), text_bytes))
    }

    fn key_columns<'a>(&self, input: &'a RecordBatch) -> &'a [ArrayRef] {
        &input.columns()[1..=self.key.len()]
    }

    fn keys(&self, input: &RecordBatch) -> Result<table::Encoded, Invalid> {
        table::encode_keys(self.key_columns(input), input.num_rows())
    }

    /// One column for each part, which is null for a key that is new.
    fn decode_state(&self, values: &[Option<Bytes>]) -> Result<Vec<ArrayRef>, Invalid> {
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
        tally: &mut Tally,
    ) -> Result<Vec<ArrayRef>, Invalid> {
        let parts = self.parts.iter().zip(self.decode_state(&groups.stored)?);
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
