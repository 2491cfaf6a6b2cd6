//! A stream with a stream. Each row is kept until no row that could match it can come.
//!
//! ```text
//! r side key time number    a flag, set once the row is owed nothing; then the row
//! d time number             the key above, to remove it when it is due
//! n                         the number of rows so far
//! ```

use arrow::{
    array::{Array, RecordBatch},
    compute::kernels::{cmp, zip::zip},
};
use bytes::Bytes;
use runnel_model::{Invalid, Schema, invalid, limits};

use super::keys;
use crate::{
    Record, Rows,
    memory::{Memory, due_key, in_order},
    run::{RUN_BYTES, Work},
    syntax::Side,
    table,
};

const COUNT: &[u8] = b"n";
/// `l_event_time`, which only the left side's rows have.
const LEFT_TIME: usize = 1;

#[derive(Debug, Clone)]
pub(crate) struct IntervalJoin {
    pub(super) schema: Schema,
    pub(super) key: Vec<usize>,
    /// The position of `r_event_time`.
    pub(super) right_start: usize,
    pub(crate) within: i64,
    pub(crate) outer: Option<Side>,
}

impl IntervalJoin {
    /// Joins the first rows of `input`, and sets `taken` to their number.
    pub(crate) fn meet(
        &self,
        input: &Rows,
        horizon: i64,
        work: &mut Work<'_>,
        taken: &mut usize,
    ) -> Result<RecordBatch, Invalid> {
        let (batch, Work { state, tally, .. }) = (&input.batch, work);
        let count = state
            .get(COUNT)?
            .and_then(|it| it.first_chunk().copied())
            .map_or(0, u64::from_be_bytes);
        let rows =
            keys(batch, &self.key)?.into_iter().zip(table::encode(batch.columns(), input.count())?);
        let (mut sides, mut bytes) = ([Vec::new(), Vec::new()], 0);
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
                    tally.fail(cause);
                    continue;
                }
            };
            let is_owed = self.outer == Some(side) && matches.is_empty();
            for (partner, value) in matches {
                bytes += row.len() + value.len();
                sides[side as usize].push(row.clone());
                sides[side.other() as usize].push(value.slice(1..));
                if value[0] == 0 {
                    state.put(partner, flagged(true, &value[1..]));
                }
            }
            if key.is_some() || is_owed {
                let number = count + index as u64;

                let stored = row_key(side, &key.unwrap_or_default(), time, number);
                state.put(due_key(time, &number.to_be_bytes()), stored.clone());
                state.put(stored, flagged(!is_owed, &row));
            }
        }
        state.put(Bytes::from_static(COUNT), (count + *taken as u64).to_be_bytes().to_vec().into());
        self.pair(&sides)
    }

    /// Forgets the rows before `horizon`. Gives those that are owed a place in the result, and says
    /// whether that was all of them.
    pub(crate) fn expire(
        &self,
        horizon: i64,
        state: &mut Memory<'_>,
    ) -> Result<(RecordBatch, bool), Invalid> {
        let mut unmatched = Vec::new();
        let is_all = state.take_due(horizon, |state, key| {
            let is_outer = self.outer.is_some_and(|side| key[1] == side as u8);
            let owed = if is_outer { state.get(&key)?.filter(|value| value[0] == 0) } else { None };
            state.remove(key);
            unmatched.extend(owed.as_ref().map(|value| value.slice(1..)));
            Ok(owed.map_or(0, |value| value.len()))
        })?;
        Ok((
            RecordBatch::try_new(
                self.schema.arrow().clone(),
                table::decode(self.schema.kinds(), &unmatched)?,
            )?,
            is_all,
        ))
    }

    /// The inner error is the row's own.
    fn matches(
        &self,
        state: &Memory<'_>,
        side: Side,
        key: &[u8],
        time: i64,
        row_bytes: usize,
    ) -> Result<Result<Vec<Record>, Invalid>, Invalid> {
        if let Err(cause) = table::check_key(key) {
            return Ok(Err(cause));
        }
        let (earliest, latest) =
            (time.saturating_sub(self.within), time.saturating_add(self.within));
        let (mut matches, mut bytes) = (Vec::new(), 0);
        for record in
            state.scan(row_key(side, key, earliest, 0)..row_key(side, key, latest, u64::MAX))
        {
            let (key, value) = record?;
            bytes += row_bytes + value.len();
            if bytes > limits::ROW_EFFECT_BYTES {
                return Ok(Err(invalid!(
                    "the row's matches come to more than the limit of 32 MiB"
                )));
            }
            matches.push((key, value));
        }
        Ok(Ok(matches))
    }

    fn pair(&self, [left, right]: &[Vec<Bytes>; 2]) -> Result<RecordBatch, Invalid> {
        let (mut columns, right) =
            (table::decode(self.schema.kinds(), left)?, table::decode(self.schema.kinds(), right)?);
        columns[0] = zip(&cmp::lt(&columns[0], &right[0])?, &right[0], &columns[0])?;
        columns[self.right_start..].clone_from_slice(&right[self.right_start..]);
        Ok(RecordBatch::try_new(self.schema.arrow().clone(), columns)?)
    }
}

/// Rows with a null key have an empty one, and are kept apart.
fn row_key(side: Side, key: &[u8], time: i64, number: u64) -> Bytes {
    let marks = [b'r', side as u8, u8::from(key.is_empty())];
    [&marks[..], key, &in_order(time), &number.to_be_bytes()].concat().into()
}

fn flagged(is_settled: bool, row: &[u8]) -> Bytes {
    [&[u8::from(is_settled)][..], row].concat().into()
}
