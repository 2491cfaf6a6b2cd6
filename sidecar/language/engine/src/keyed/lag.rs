//! `lag(x)`, which is `x` in the key's previous row.

use std::collections::{HashMap, hash_map::Entry};

use arrow::{
    array::{RecordBatch, UInt32Array},
    compute::{concat, take},
};
use bytes::Bytes;
use runnel_model::{Invalid, Name, Schema};
use runnel_rows::{
    Changes,
    row_format::{self, Encoded},
    state::StateBuffer,
};

use super::key::record_key;

/// Moves the last columns of each row, which hold the arguments, to the key's next row.
#[derive(Debug, Clone)]
pub(crate) struct Lag {
    pub(crate) schema: Schema,
    pub(crate) key: Vec<Name>,
    /// The index of the first argument's column.
    pub(crate) first_argument: usize,
}

impl Lag {
    pub(crate) fn shift(
        &self,
        input: &Changes,
        state: &mut StateBuffer<'_>,
    ) -> Result<Changes, Invalid> {
        let batch = &input.rows.batch;
        let keys = row_format::keys(batch, &self.key)?;
        // An index counts through the input's rows, and then through `stored`.
        let mut previous: Vec<Option<u32>> = Vec::new();
        let mut stored: Vec<Bytes> = Vec::new();
        // This map's order is random, but does not show: the state sorts its changes by key.
        let mut last_rows = HashMap::with_hasher(ahash::RandomState::new());
        for (row, key) in (0_u32..).zip(keys.iter()) {
            previous.push(match last_rows.entry(key) {
                _ if input.mark(row as usize).action.is_removal() => None,
                Entry::Occupied(mut last) => Some(last.insert(row)),
                Entry::Vacant(first) => {
                    first.insert(row);
                    state.get(&record_key(&[key]))?.map(|value| {
                        stored.push(value);
                        (input.count() + stored.len() - 1) as u32
                    })
                }
            });
        }

        let (others, arguments) = batch.columns().split_at(self.first_argument);
        let encoded = Encoded::of(arguments, input.count())?;
        for (key, row) in last_rows {
            state.put(record_key(&[key]), Bytes::copy_from_slice(encoded.row(row as usize)));
        }
        let stored = row_format::decode(self.schema.kinds().skip(self.first_argument), &stored)?;
        let previous = UInt32Array::from(previous);
        let mut columns = others.to_vec();
        for (new, stored) in arguments.iter().zip(stored) {
            columns.push(take(&concat(&[new, &stored])?, &previous, None)?);
        }
        let rows = RecordBatch::try_new(self.schema.arrow().clone(), columns)?.into();
        Ok(Changes { rows, ..input.clone() })
    }
}
