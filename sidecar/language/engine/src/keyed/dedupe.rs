//! `dedupe`, which leaves out a row that repeats the key of one that it has recently passed on.

use runnel_model::{Invalid, Name};
use runnel_rows::{
    Action, Changes,
    row_format::{self, sortable},
};

use super::key::{PREFIX, record_key};
use crate::{
    context::OperatorContext,
    record::{encode_dated, get_dated},
};

#[derive(Debug, Clone)]
pub(crate) struct Dedupe {
    pub(crate) key: Vec<Name>,
    /// A repeat is less than this far from its original, both in event time and in arrival.
    pub(crate) within_nanos: i64,
}

impl Dedupe {
    /// A key has a record for each span of event time of the length `within`. It holds the time and
    /// the arrival of the last row there that was passed on.
    pub(crate) fn filter(
        &self,
        input: &Changes,
        OperatorContext { state, now_nanos, .. }: &mut OperatorContext<'_>,
    ) -> Result<Changes, Invalid> {
        let keys = row_format::keys(&input.rows.batch, &self.key)?;
        let within = self.within_nanos;
        let mut passed = Vec::new();
        'rows: for (row, (key, time)) in keys.iter().zip(input.rows.times()).enumerate() {
            let action = input.mark(row).action;
            if !action.is_removal() && action != Action::Tombstone {
                let arrival = input.arrival(row, *now_nanos);
                let span = time.div_euclid(within);
                let key_of = |span| record_key(&[&sortable(span), key]);
                for span in [span, span.saturating_sub(1), span.saturating_add(1)] {
                    if let Some((earlier_time, earlier_arrival)) =
                        get_dated::<(i64, i64)>(state, &key_of(span))?
                        && time.abs_diff(earlier_time) < within.cast_unsigned()
                        && arrival - earlier_arrival < within
                    {
                        continue 'rows;
                    }
                }
                state.put(key_of(span), encode_dated(&(*time, arrival), *now_nanos)?);
            }
            passed.push(row as u32);
        }
        input.take(&passed)
    }

    pub(crate) fn sweep(&self, context: &mut OperatorContext<'_>) -> Result<(), Invalid> {
        context.state.remove_old(
            PREFIX,
            self.within_nanos,
            context.now_nanos,
            context.reached_nanos,
        )
    }
}
