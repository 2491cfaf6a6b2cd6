//! What one aggregate keeps for one group.

use runnel_model::{Invalid, invalid, rejected::Reason};
use serde::{Deserialize, Serialize};

use crate::{
    distinct,
    effect::Effect,
    entries::Entries,
    exact_sum::ExactSum,
    extreme::Extreme,
    histogram::Histogram,
    moments::Moments,
    series::{Reading, Series},
    values::{Form, Values},
};

/// A sum of decimals must stay below this, which is the least number of 39 digits.
pub(crate) const DECIMAL_LIMIT: u128 = 10_u128.pow(38);

/// One aggregate's state in one group. It is stored with its variants and fields by position.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Accumulator {
    /// The aggregate was added after the window had begun, so its result is null.
    Missing,
    Count(i64),
    /// A sum of integers or decimals, in units of `10^-scale`.
    Whole {
        sum: i128,
        count: i64,
        scale: u8,
        /// Whether the result is the sum itself as an `int64`, so that it must fit in one.
        is_int64: bool,
    },
    Floating {
        sum: ExactSum,
        count: i64,
    },
    Extreme(Extreme),
    Moments(Moments),
    Distinct(i64),
    Histogram(Histogram),
    Series(Series),
}

impl Accumulator {
    /// Returns why a row cannot be applied, if it cannot. Every accumulator is asked before any is
    /// changed, so that a row counts in all of them or in none.
    #[inline]
    pub fn objection(
        &self,
        values: &Values,
        row: usize,
        effect: Effect,
        entries: &Entries<'_, '_>,
    ) -> Result<Option<(Reason, Invalid)>, Invalid> {
        let is_added = matches!(effect, Effect::Add(_));
        let fits = match (self, &values.form) {
            _ if values.skips(row) => true,
            (Self::Whole { sum, is_int64: true, .. }, Form::Integers(terms)) if is_added => {
                i64::try_from(sum + i128::from(terms[row])).is_ok()
            }
            (Self::Whole { sum, .. }, Form::Decimals(terms)) if is_added => {
                sum.checked_add(terms[row]).is_some_and(|sum| sum.unsigned_abs() < DECIMAL_LIMIT)
            }
            (Self::Floating { sum, .. }, Form::Doubles(terms)) if is_added => {
                sum.admits(terms[row])
            }
            (Self::Moments(_), Form::Doubles(values)) => Moments::admits(values[row]),
            (Self::Series(series), Form::Readings(times, values)) if is_added => {
                let reading = Reading { nanos: times[row], value: values[row] };
                if !series.has_neighbours(reading, entries)? {
                    let cause = invalid!("the readings around this one are older than correct_for");
                    return Ok(Some((Reason::Late, cause)));
                }
                Series::admits_value(reading.value)
            }
            _ => true,
        };
        Ok((!fits).then(|| (Reason::Failed, invalid!("the row would overflow a sum"))))
    }

    /// Applies a row. Call [`Self::refresh`] after the last.
    #[inline]
    pub fn apply(
        &mut self,
        values: &Values,
        row: usize,
        effect: Effect,
        entries: &mut Entries<'_, '_>,
    ) -> Result<(), Invalid> {
        let weight = effect.weight();
        match (self, &values.form) {
            _ if values.skips(row) => {}
            (Self::Extreme(extreme), Form::Encoded(values)) => {
                extreme.apply(values.row(row), effect, entries)
            }
            (Self::Missing, _) => {}
            _ if weight == 0 => {}
            (Self::Count(count), _) => *count += weight,
            (Self::Whole { sum, count, .. }, Form::Integers(terms)) => {
                *sum += i128::from(terms[row]) * i128::from(weight);
                *count += weight;
            }
            // Taking rows back can leave a sum that is too large for a while. Wrapping keeps it exact.
            (Self::Whole { sum, count, .. }, Form::Decimals(terms)) => {
                *sum = sum.wrapping_add(terms[row] * i128::from(weight));
                *count += weight;
            }
            (Self::Floating { sum, count }, Form::Doubles(terms)) => {
                sum.add(terms[row], weight);
                *count += weight;
            }
            (Self::Moments(moments), Form::Doubles(values)) => moments.add(values[row], weight),
            (Self::Histogram(counts), Form::Doubles(values)) => counts.add(values[row], weight),
            (Self::Distinct(count), Form::Encoded(values)) => {
                *count += distinct::apply(values.row(row), effect, entries)?
            }
            (Self::Series(series), Form::Readings(times, values)) => {
                let reading = Reading { nanos: times[row], value: values[row] };
                match weight {
                    1 => series.add(reading, entries)?,
                    _ => series.remove(reading, entries)?,
                }
            }
            _ => return Err(invalid!("an aggregate's stored state does not fit its function")),
        }
        Ok(())
    }

    /// Does the work that is needed only once for all the rows of a batch.
    pub fn refresh(&mut self, entries: &Entries<'_, '_>) -> Result<(), Invalid> {
        match self {
            Self::Extreme(extreme) => extreme.refresh(entries),
            _ => Ok(()),
        }
    }

    /// For `min`, `max`, `first` and `last`: whether any row is left.
    pub fn has_extreme(&self) -> bool {
        matches!(self, Self::Extreme(extreme) if extreme.best().is_some())
    }
}
