//! The aggregates that SQL has no function for, as a query computes them: in parts that are then merged.

use arrow::array::ArrayRef;
use runnel_model::{Invalid, invalid, unsigned_zero};
use runnel_rows::nulls_and_nans;
use runnel_syntax::AggregateFunction;
use serde::{Deserialize, Serialize};

use crate::{
    histogram::Histogram,
    series::{Reading, Series, SeriesKind},
    values::{doubles, integers},
};

/// What `percentile`, `time_weighted_avg` or `increase` has made of some of a group's rows.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Partial {
    histogram: Histogram,
    /// In no particular order.
    readings: Vec<Reading>,
}

impl Partial {
    /// Adds values to a `percentile`.
    pub fn add_values(&mut self, values: &ArrayRef) -> Result<(), Invalid> {
        let numbers = doubles(values)?;
        counted_rows(values).for_each(|row| self.histogram.add(numbers[row], 1));
        Ok(())
    }

    /// Adds readings to one of the other two.
    pub fn add_readings(&mut self, values: &ArrayRef, times: &ArrayRef) -> Result<(), Invalid> {
        let numbers = doubles(&unsigned_zero(values))?;
        let nanos = integers(times)?;
        for row in counted_rows(values).filter(|row| times.is_valid(*row)) {
            if !Series::admits_value(numbers[row]) {
                return Err(invalid!("the row would overflow a sum"));
            }
            self.readings.push(Reading { nanos: nanos[row], value: numbers[row] });
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.histogram.merge(other.histogram);
        self.readings.extend(other.readings);
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.histogram.bytes() + self.readings.capacity() * size_of::<Reading>()
    }

    /// The result, which is the same to the last bit as a pipeline's.
    pub fn result(&mut self, function: AggregateFunction) -> Option<f64> {
        let kind = match function {
            AggregateFunction::Percentile(fraction) => return self.histogram.percentile(fraction),
            AggregateFunction::Increase => SeriesKind::Counter,
            _ => SeriesKind::TimeWeighted,
        };
        self.readings.sort_by(|one, other| {
            one.nanos.cmp(&other.nanos).then(one.value.total_cmp(&other.value))
        });
        Series::of(kind, &self.readings).value()
    }
}

fn counted_rows(values: &ArrayRef) -> impl Iterator<Item = usize> {
    let skipped = nulls_and_nans(values);
    (0..values.len())
        .filter(move |row| skipped.as_ref().is_none_or(|skipped| skipped.is_valid(*row)))
}
