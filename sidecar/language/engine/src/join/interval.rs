//! The interval join, of a stream with a stream. Each row is buffered in the state until the
//! horizon passes it, after which no row that could match it is accepted.
//!
//! | Key | Value |
//! |---|---|
//! | `r`, side, whether the key is null, key, time, sequence | A flag, then the row. The flag is 0 while an outer join still has to output the row as unmatched. |
//! | `d`, time, sequence | The key above. This is the timer that removes the row. |
//! | `n` | The number of rows so far, from which rows get their sequence. |

use arrow::{
    array::{Array, RecordBatch},
    compute::kernels::{cmp, zip::zip},
};
use bytes::Bytes;
use runnel_model::{Invalid, Schema, invalid, limits};
use runnel_rows::{Rows, row_format};
use runnel_syntax::Side;

use super::key::join_keys;
use crate::{
    budget::RUN_BYTES,
    context::OperatorContext,
    state::{Record, StateBuffer, sortable_time, timer_key},
};

const COUNT: &[u8] = b"n";
/// The index of `l_event_time`. It is null in the right side's rows, which tells the sides apart.
const LEFT_TIME: usize = 1;

#[derive(Debug, Clone)]
pub(crate) struct IntervalJoin {
    pub(super) schema: Schema,
    /// The indices of the key's columns.
    pub(super) key: Vec<usize>,
    /// The index of `r_event_time`, the first of the right side's columns.
    pub(super) right_start: usize,
    /// The greatest difference between the event times of matching rows, in nanoseconds.
    pub(crate) within: i64,
    pub(crate) outer: Option<Side>,
}

impl IntervalJoin {
    /// Joins as many of the first rows of `input` as fit in the run, and sets `taken` to their
    /// number.
    pub(crate) fn join(
        &self,
        input: &Rows,
        horizon: i64,
        context: &mut OperatorContext<'_>,
        taken: &mut usize,
    ) -> Result<RecordBatch, Invalid> {
        let batch = &input.batch;
        let OperatorContext { state, tally, .. } = context;
        let count = state
            .get(COUNT)?
            .and_then(|bytes| bytes.first_chunk().copied())
            .map_or(0, u64::from_be_bytes);
        let rows = join_keys(batch, &self.key)?
            .into_iter()
            .zip(row_format::encode(batch.columns(), input.count())?);
        let mut sides = [Vec::new(), Vec::new()];
        let mut bytes = 0;
        *taken = 0;
        for (index, ((key, row), &time)) in rows.zip(input.times()).enumerate() {
            if index > 0 && bytes + state.bytes >= RUN_BYTES {
                break;
            }
            *taken += 1;
            if time < horizon {
                tally.late_rows += 1;
                continue;
            }
            let side =
                if batch.column(LEFT_TIME).is_valid(index) { Side::Left } else { Side::Right };
            let found = key
                .as_ref()
                .map(|key| self.matches(state, side.other(), key, time, row.len()))
                .transpose()?;
            let matches = match found.unwrap_or(Ok(Vec::new())) {
                Ok(matches) => matches,
                Err(cause) => {
                    tally.record_failure(cause);
                    continue;
                }
            };
            let is_unmatched_outer = self.outer == Some(side) && matches.is_empty();
            for (match_key, value) in matches {
                bytes += row.len() + value.len();
                sides[side as usize].push(row.clone());
                sides[side.other() as usize].push(value.slice(1..));
                if value[0] == 0 {
                    state.put(match_key, flagged(true, &value[1..]));
                }
            }
            if key.is_some() || is_unmatched_outer {
                let sequence = count + index as u64;
                let stored = row_key(side, &key.unwrap_or_default(), time, sequence);
                state.put(timer_key(time, &sequence.to_be_bytes()), stored.clone());
                state.put(stored, flagged(!is_unmatched_outer, &row));
            }
        }
        state.put(Bytes::from_static(COUNT), (count + *taken as u64).to_be_bytes().to_vec().into());
        self.pair(&sides)
    }

    /// Removes the buffered rows before `horizon`. Returns those that an outer join must now output
    /// as unmatched, and whether all of them fitted in this run.
    pub(crate) fn expire(
        &self,
        horizon: i64,
        state: &mut StateBuffer<'_>,
    ) -> Result<(RecordBatch, bool), Invalid> {
        let mut unmatched = Vec::new();
        let is_all = state.fire_timers(horizon, |state, key| {
            let is_outer = self.outer.is_some_and(|side| key[1] == side as u8);
            let row = if is_outer { state.get(&key)?.filter(|value| value[0] == 0) } else { None };
            state.remove(key);
            unmatched.extend(row.as_ref().map(|value| value.slice(1..)));
            Ok(row.map_or(0, |value| value.len()))
        })?;
        Ok((
            RecordBatch::try_new(
                self.schema.arrow().clone(),
                row_format::decode(self.schema.kinds(), &unmatched)?,
            )?,
            is_all,
        ))
    }

    /// Finds the buffered rows of `side` that match. The outer error is a storage failure, and the
    /// inner one fails only the row.
    fn matches(
        &self,
        state: &StateBuffer<'_>,
        side: Side,
        key: &[u8],
        time: i64,
        row_bytes: usize,
    ) -> Result<Result<Vec<Record>, Invalid>, Invalid> {
        if let Err(cause) = row_format::check_key(key) {
            return Ok(Err(cause));
        }
        let earliest = time.saturating_sub(self.within);
        let latest = time.saturating_add(self.within);
        let mut matches = Vec::new();
        let mut bytes = 0;
        for record in
            state.scan(row_key(side, key, earliest, 0)..row_key(side, key, latest, u64::MAX))
        {
            let (key, value) = record?;
            bytes += row_bytes + value.len();
            if bytes > limits::ROW_EFFECT_BYTES {
                return Ok(Err(invalid!(
                    "the row's matches come to more than the limit of {}",
                    limits::size(limits::ROW_EFFECT_BYTES)
                )));
            }
            matches.push((key, value));
        }
        Ok(Ok(matches))
    }

    /// Merges each left row with the right row at the same index. The result has the later of their
    /// event times.
    fn pair(&self, [left, right]: &[Vec<Bytes>; 2]) -> Result<RecordBatch, Invalid> {
        let mut columns = row_format::decode(self.schema.kinds(), left)?;
        let right = row_format::decode(self.schema.kinds(), right)?;
        columns[0] = zip(&cmp::lt(&columns[0], &right[0])?, &right[0], &columns[0])?;
        columns[self.right_start..].clone_from_slice(&right[self.right_start..]);
        Ok(RecordBatch::try_new(self.schema.arrow().clone(), columns)?)
    }
}

/// Returns the state key of a buffered row. A null join key is passed as an empty `key`, and has a
/// prefix of its own so that no scan for matches finds it.
fn row_key(side: Side, key: &[u8], time: i64, sequence: u64) -> Bytes {
    let prefix = [b'r', side as u8, u8::from(key.is_empty())];
    [&prefix[..], key, &sortable_time(time), &sequence.to_be_bytes()].concat().into()
}

fn flagged(is_settled: bool, row: &[u8]) -> Bytes {
    [&[u8::from(is_settled)][..], row].concat().into()
}
