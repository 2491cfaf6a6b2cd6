//! One call of an aggregate function: its types, its accumulator and its result.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, Decimal128Array, Float64Array, Int64Array, new_null_array},
    datatypes::DECIMAL128_MAX_PRECISION,
};
use runnel_model::{ColumnType, Invalid, invalid, unsigned_zero};
use runnel_rows::row_format::{self, Encoded};
use runnel_syntax::AggregateFunction::{self, *};

use crate::{
    accumulator::{Accumulator, DECIMAL_LIMIT},
    exact_sum::ExactSum,
    extreme::Extreme,
    series::{Series, SeriesKind},
    values::{Form, Values, doubles, integers},
};

/// The size of a time in the row format.
const TIME_BYTES: usize = 9;

/// An aggregate function, applied to an argument of a known type.
#[derive(Debug, Clone, Copy)]
pub struct Measure {
    pub function: AggregateFunction,
    pub argument: ColumnType,
    /// The type that the argument had when the aggregate began.
    pub first_argument: ColumnType,
    pub result: ColumnType,
}

impl Measure {
    /// The greatest event time, which is the time of a group's row.
    pub const GREATEST_TIME: Self = Self {
        function: Max,
        argument: ColumnType::Timestamp,
        first_argument: ColumnType::Timestamp,
        result: ColumnType::Timestamp,
    };

    /// Fails if the function does not take an argument of this type.
    pub fn new(function: AggregateFunction, argument: ColumnType) -> Result<Self, Invalid> {
        let result = match (function, argument) {
            (Count | CountDistinct, _) => ColumnType::Int64,
            (Min | Max | First | Last, _) => argument,
            _ if !argument.is_number() => {
                return Err(invalid!("this needs a number, not {argument}"));
            }
            (Sum, ColumnType::Int32 | ColumnType::Int64) => ColumnType::Int64,
            (Sum, ColumnType::Decimal { scale, .. }) => {
                ColumnType::Decimal { precision: DECIMAL128_MAX_PRECISION, scale }
            }
            _ => ColumnType::Double,
        };
        Ok(Self { function, argument, first_argument: argument, result })
    }

    /// Whether its state grows with the rows, even if none of them can be taken back.
    pub fn grows(&self) -> bool {
        self.function == CountDistinct || self.keeps_readings()
    }

    /// Whether it has an entry for each row, which only a late row or a removal needs.
    pub fn keeps_readings(&self) -> bool {
        matches!(self.function, TimeWeightedAvg | Increase)
    }

    /// Whether it has an entry for each row that can be taken back.
    pub fn is_extreme(&self) -> bool {
        matches!(self.function, Min | Max | First | Last)
    }

    /// Whether [`Accumulator::objection`] can ever find one.
    pub fn can_object(&self) -> bool {
        matches!(self.function, Sum | Avg | Stddev | Variance) || self.keeps_readings()
    }

    /// The accumulator of a group that has no rows.
    pub fn start(&self) -> Accumulator {
        match self.function {
            Count => Accumulator::Count(0),
            Sum | Avg if self.argument.is_floating() => {
                Accumulator::Floating { sum: ExactSum::default(), count: 0 }
            }
            Sum | Avg => {
                let is_int64 = self.result == ColumnType::Int64;
                Accumulator::Whole { sum: 0, count: 0, scale: scale_of(self.argument), is_int64 }
            }
            Min | First => Accumulator::Extreme(Extreme::new(false, self.argument, Vec::new())),
            Max | Last => Accumulator::Extreme(Extreme::new(true, self.argument, Vec::new())),
            Stddev | Variance => Accumulator::Moments(Default::default()),
            CountDistinct => Accumulator::Distinct(0),
            Percentile(_) => Accumulator::Histogram(Default::default()),
            TimeWeightedAvg => Accumulator::Series(Series::new(SeriesKind::TimeWeighted)),
            Increase => Accumulator::Series(Series::new(SeriesKind::Counter)),
        }
    }

    /// Prepares the argument's `column`. `times` is the rows' `event_time`.
    pub fn values(&self, times: &ArrayRef, column: &ArrayRef) -> Result<Values, Invalid> {
        let encoded = |columns: &[ArrayRef]| Encoded::of(columns, column.len()).map(Form::Encoded);
        let form = match self.function {
            Count => Form::Present,
            Sum | Avg => Form::numbers(column)?,
            Min | Max => encoded(std::slice::from_ref(column))?,
            First | Last => encoded(&[times.clone(), column.clone()])?,
            CountDistinct => encoded(&[unsigned_zero(column)])?,
            Stddev | Variance | Percentile(_) => Form::Doubles(doubles(column)?),
            TimeWeightedAvg | Increase => {
                Form::Readings(integers(times)?, doubles(&unsigned_zero(column))?)
            }
        };
        Ok(Values::new(column, form))
    }

    /// Returns the result of each accumulator.
    pub fn results<'a>(
        &self,
        accumulators: impl Iterator<Item = &'a Accumulator>,
    ) -> Result<ArrayRef, Invalid> {
        if self.is_extreme() {
            let null = row_format::encode(&[new_null_array(&self.result.arrow(), 1)], 1)?.concat();
            let best = accumulators.map(|accumulator| match accumulator {
                Accumulator::Extreme(extreme) => {
                    extreme.best().map_or(&null[..], |best| &best[self.time_bytes()..])
                }
                _ => &null[..],
            });
            return Ok(row_format::decode([self.result], &best.collect::<Vec<_>>())?.remove(0));
        }
        Ok(match self.result {
            ColumnType::Double => {
                Arc::new(Float64Array::from_iter(accumulators.map(|state| self.double(state))))
            }
            ColumnType::Int64 => Arc::new(Int64Array::from_iter(
                accumulators.map(|state| whole(state)?.try_into().ok()),
            )),
            decimal => {
                let sums = Decimal128Array::from_iter(accumulators.map(whole));
                Arc::new(sums.with_data_type(decimal.arrow()))
            }
        })
    }

    /// Converts an accumulator that was stored before the argument changed type.
    pub(crate) fn retype(&self, accumulator: &mut Accumulator) -> Result<(), Invalid> {
        match (&mut *accumulator, self.start()) {
            (Accumulator::Extreme(extreme), _) => {
                extreme.retype(self.argument, self.time_bytes())?
            }
            (&mut Accumulator::Whole { sum, count, scale, .. }, Accumulator::Floating { .. }) => {
                let mut exact = ExactSum::default();
                exact.add(to_double(sum, scale), 1);
                *accumulator = Accumulator::Floating { sum: exact, count };
            }
            (
                Accumulator::Whole { sum, scale, is_int64, .. },
                Accumulator::Whole { scale: new_scale, is_int64: new_is_int64, .. },
            ) => {
                *sum = sum.saturating_mul(10_i128.pow(new_scale.saturating_sub(*scale).into()));
                (*scale, *is_int64) = (new_scale, new_is_int64);
            }
            _ => {}
        }
        Ok(())
    }

    /// The bytes of time that come before an extreme's value.
    fn time_bytes(&self) -> usize {
        if matches!(self.function, First | Last) { TIME_BYTES } else { 0 }
    }

    fn double(&self, accumulator: &Accumulator) -> Option<f64> {
        let sum_or_mean = |sum: f64, count: i64| {
            (count > 0).then(|| if self.function == Avg { sum / count as f64 } else { sum })
        };
        match (accumulator, self.function) {
            (Accumulator::Whole { sum, count, scale, .. }, _) => {
                sum_or_mean(to_double(*sum, *scale), *count)
            }
            (Accumulator::Floating { sum, count }, _) => sum_or_mean(sum.value(), *count),
            (Accumulator::Moments(moments), Stddev) => moments.variance().map(f64::sqrt),
            (Accumulator::Moments(moments), _) => moments.variance(),
            (Accumulator::Histogram(counts), Percentile(fraction)) => counts.percentile(fraction),
            (Accumulator::Series(series), _) => series.value(),
            _ => None,
        }
    }
}

/// A count, or a sum of integers or decimals.
fn whole(accumulator: &Accumulator) -> Option<i128> {
    match *accumulator {
        Accumulator::Count(count) | Accumulator::Distinct(count) => Some(count.into()),
        Accumulator::Whole { sum, count: 1.., .. } if sum.unsigned_abs() < DECIMAL_LIMIT => {
            Some(sum)
        }
        _ => None,
    }
}

fn scale_of(kind: ColumnType) -> u8 {
    if let ColumnType::Decimal { scale, .. } = kind { scale } else { 0 }
}

fn to_double(digits: i128, scale: u8) -> f64 {
    digits as f64 / 10_f64.powi(scale.into())
}
