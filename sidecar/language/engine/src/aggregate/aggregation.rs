//! Updates one stored record for each key. The record holds the key's output row, followed by the
//! state that the row was computed from.

use std::hash::Hash;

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
use runnel_model::{ColumnType, Invalid, Name, Schema, invalid, unsigned_zero};
use runnel_rows::row_format;

use super::{accumulator::Reducer, groups::Groups};
use crate::{state::StateBuffer, tally::SkippedRows};

/// The encoded size of the widest number: a decimal's 16 bytes, and a byte that marks nulls.
const FIELD_BYTES: usize = 17;

/// A type-checked `aggregate`.
#[derive(Debug, Clone)]
pub(crate) struct Aggregation {
    /// The input's columns: `event_time`, the keys, then each aggregate's argument.
    pub(crate) input: Schema,
    /// The output's columns: `event_time`, the window's bounds if they were asked for, the keys,
    /// then the aggregates.
    pub(crate) schema: Schema,
    pub(crate) key: Vec<Name>,
    /// The state that is stored for each key. The first field is the greatest event time.
    pub(super) fields: Vec<StateField>,
    pub(super) outputs: Vec<Output>,
}

#[derive(Debug, Clone)]
pub(super) struct StateField {
    pub(super) reducer: Reducer,
    /// The index of the input column that is accumulated.
    pub(super) input: usize,
    pub(super) kind: ColumnType,
}

/// How an aggregate's value is computed from the state fields, which are given by index.
#[derive(Debug, Clone)]
pub(super) enum Output {
    StateField(usize),
    Mean { sum: usize, count: usize },
}

impl Aggregation {
    /// Adds `input` to the records in `buffer`, and returns the updated output rows. If the records
    /// would exceed `max_bytes`, it changes none and returns `None`.
    pub(crate) fn update(
        &self,
        input: &RecordBatch,
        buffer: &mut StateBuffer<'_>,
        now_nanos: i64,
        max_bytes: usize,
        tally: &mut SkippedRows,
    ) -> Result<Option<RecordBatch>, Invalid> {
        let keys = self.keys(input)?;
        let mut groups = self.new_groups(input)?;
        for (row, key) in keys.iter().enumerate() {
            match row_format::check_key(key) {
                Ok(()) => groups.add(row, key, buffer, || Bytes::copy_from_slice(key))?,
                Err(cause) => tally.record_failure(cause),
            }
            if groups.bytes > max_bytes {
                return Ok(None);
            }
        }
        let state = self.accumulate(input, &groups, tally)?;
        let rows = RecordBatch::try_new(
            self.schema.arrow().clone(),
            self.columns(input, &groups.first_rows, &state)?,
        )?;
        store(&rows, &state, groups.keys, buffer, now_nanos).map(|()| Some(rows))
    }

    /// Returns an empty set of groups, with the size estimates for `input`. Sizes are doubled
    /// because a record holds each value twice: in its row, and in its state.
    pub(super) fn new_groups<K: Hash + Eq>(
        &self,
        input: &RecordBatch,
    ) -> Result<Groups<K>, Invalid> {
        let mut text_bytes = vec![0; input.num_rows()];
        for field in self
            .fields
            .iter()
            .filter(|field| matches!(field.kind, ColumnType::String | ColumnType::Blob))
        {
            let lengths = length(input.column(field.input))?;
            for (bytes, length) in text_bytes.iter_mut().zip(lengths.as_primitive::<Int32Type>()) {
                *bytes += 2 * length.unwrap_or(0) as usize;
            }
        }
        Ok(Groups::new(2 * FIELD_BYTES * self.fields.len(), text_bytes))
    }

    fn key_columns<'a>(&self, input: &'a RecordBatch) -> &'a [ArrayRef] {
        &input.columns()[1..=self.key.len()]
    }

    pub(super) fn keys(&self, input: &RecordBatch) -> Result<row_format::Encoded, Invalid> {
        row_format::encode_keys(self.key_columns(input), input.num_rows())
    }

    /// Decodes stored records into one column for each state field. A new key has nulls.
    fn decode_state(&self, values: &[Option<Bytes>]) -> Result<Vec<ArrayRef>, Invalid> {
        let kinds = || self.fields.iter().map(|field| field.kind);
        let nulls: Vec<_> = kinds().map(|kind| new_null_array(&kind.arrow(), 1)).collect();
        let blank = row_format::encode(&nulls, 1)?.concat();
        let states = values.iter().map(|value| match value {
            Some(value) => row_format::split(value).map(|(_, _, state)| state),
            None => Ok(&blank[..]),
        });
        row_format::decode(kinds(), &states.collect::<Result<Vec<_>, _>>()?)
    }

    /// Returns the groups' new state, as one column for each state field. A row counts in all of
    /// its groups and aggregates, or in none.
    pub(super) fn accumulate<K>(
        &self,
        input: &RecordBatch,
        groups: &Groups<K>,
        tally: &mut SkippedRows,
    ) -> Result<Vec<ArrayRef>, Invalid> {
        let fields = self.fields.iter().zip(self.decode_state(&groups.stored)?);
        let mut accumulators = fields
            .map(|(field, state)| field.reducer.start(&state, input.column(field.input)))
            .collect::<Result<Vec<_>, _>>()?;
        for of_row in groups.members.chunk_by(|one, other| one.0 == other.0) {
            if !of_row.iter().all(|&(row, group)| {
                accumulators.iter().all(|accumulator| accumulator.admits(row, group))
            }) {
                tally.record_failure(invalid!("the row would overflow a sum"));
                continue;
            }
            for &(row, group) in of_row {
                accumulators.iter_mut().for_each(|accumulator| accumulator.add(row, group));
            }
        }
        accumulators.into_iter().map(|accumulator| accumulator.finish()).collect()
    }

    /// Computes the output columns, apart from a window's bounds, with one row for each group.
    pub(super) fn columns(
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
        let double = |field: usize| cast(&state[field], &DataType::Float64);
        for output in &self.outputs {
            columns.push(match *output {
                Output::StateField(field) => state[field].clone(),
                Output::Mean { sum, count } => numeric::div(&double(sum)?, &double(count)?)?,
            });
        }
        Ok(columns)
    }
}

/// Writes each group's record. A new group in which every row failed has no event time, and is not
/// written.
pub(super) fn store(
    rows: &RecordBatch,
    state: &[ArrayRef],
    keys: Vec<Bytes>,
    buffer: &mut StateBuffer<'_>,
    now_nanos: i64,
) -> Result<(), Invalid> {
    let values = row_format::values(rows, &row_format::encode(state, rows.num_rows())?, now_nanos)?;
    for (group, (key, value)) in keys.into_iter().zip(values).enumerate() {
        if state[0].is_valid(group) {
            buffer.put(key, value);
        }
    }
    Ok(())
}
