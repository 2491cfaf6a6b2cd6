//! Accumulators, each of which updates one state field for every group that a batch touches.

use std::{cmp::Ordering, sync::Arc};

use arrow::{
    array::{
        Array, ArrayRef, ArrowPrimitiveType, AsArray, DynComparator, Int64Array, PrimitiveArray,
        UInt32Array, make_comparator,
    },
    compute::{SortOptions, concat, take},
    datatypes::{
        ArrowNativeTypeOp, DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, DecimalType,
        Float64Type, Int64Type,
    },
};
use runnel_model::{Invalid, invalid, strict_cast};

/// How a field of an aggregate's state combines values. An average needs two fields, a sum and a
/// count.
#[derive(Debug, Clone, Copy)]
pub(super) enum Reducer {
    Count,
    Sum,
    Min,
    Max,
}

pub(super) trait Accumulator {
    /// Whether the row can be added without overflow. Every accumulator is asked before any is
    /// changed, so that a row counts in all of them or in none.
    fn admits(&self, _row: usize, _group: usize) -> bool {
        true
    }

    fn add(&mut self, row: usize, group: usize);

    /// Returns the new state, with one value for each group.
    fn finish(self: Box<Self>) -> Result<ArrayRef, Invalid>;
}

impl Reducer {
    /// Returns an accumulator for the rows of `input`. It starts from `state`, which has a value
    /// for each group, or a null for a new one.
    pub(super) fn start(
        self,
        state: &ArrayRef,
        input: &ArrayRef,
    ) -> Result<Box<dyn Accumulator>, Invalid> {
        Ok(match (self, state.data_type()) {
            (Self::Count, _) => {
                let counts =
                    state.as_primitive::<Int64Type>().iter().map(Option::unwrap_or_default);
                Box::new(Count { input: input.clone(), counts: counts.collect() })
            }
            (Self::Sum, DataType::Int64) => Sum::<Int64Type>::start(state, input, |_| true)?,
            (Self::Sum, DataType::Float64) => Sum::<Float64Type>::start(state, input, |_| true)?,
            (Self::Sum, DataType::Decimal128(..)) => {
                Sum::<Decimal128Type>::start(state, input, |sum| {
                    Decimal128Type::is_valid_decimal_precision(sum, DECIMAL128_MAX_PRECISION)
                })?
            }
            (Self::Sum, other) => return Err(invalid!("{other} cannot be summed")),
            (Self::Min, _) => Extreme::start(state, input, false)?,
            (Self::Max, _) => Extreme::start(state, input, true)?,
        })
    }
}

struct Count {
    input: ArrayRef,
    counts: Vec<i64>,
}

impl Accumulator for Count {
    fn add(&mut self, row: usize, group: usize) {
        self.counts[group] += i64::from(self.input.is_valid(row));
    }

    fn finish(self: Box<Self>) -> Result<ArrayRef, Invalid> {
        Ok(Arc::new(Int64Array::from(self.counts)))
    }
}

/// Adds row by row, so that a float's rounding does not depend on where batches end.
struct Sum<T: ArrowPrimitiveType> {
    input: PrimitiveArray<T>,
    sums: Vec<Option<T::Native>>,
    fits: fn(T::Native) -> bool,
}

impl<T: ArrowPrimitiveType> Sum<T> {
    fn start(
        state: &ArrayRef,
        input: &ArrayRef,
        fits: fn(T::Native) -> bool,
    ) -> Result<Box<Self>, Invalid> {
        let input = strict_cast(input, state.data_type())?.as_primitive().clone();
        Ok(Box::new(Self { input, sums: state.as_primitive::<T>().iter().collect(), fits }))
    }

    /// Returns the group's sum with the row added, or `None` on overflow.
    fn plus_row(&self, row: usize, group: usize) -> Option<T::Native> {
        let sum = self.sums[group].unwrap_or(T::Native::ZERO).add_checked(self.input.value(row));
        sum.ok().filter(|sum| (self.fits)(*sum))
    }
}

impl<T: ArrowPrimitiveType> Accumulator for Sum<T> {
    fn admits(&self, row: usize, group: usize) -> bool {
        self.input.is_null(row) || self.plus_row(row, group).is_some()
    }

    fn add(&mut self, row: usize, group: usize) {
        if self.input.is_valid(row) {
            self.sums[group] = self.plus_row(row, group);
        }
    }

    fn finish(self: Box<Self>) -> Result<ArrayRef, Invalid> {
        let sums: PrimitiveArray<T> = self.sums.into_iter().collect();
        Ok(Arc::new(sums.with_data_type(self.input.data_type().clone())))
    }
}

/// `min` or `max`. It tracks the index of each group's best value rather than the value itself, so
/// one implementation serves every type.
struct Extreme {
    /// The groups' stored values, followed by the input's values.
    candidates: ArrayRef,
    /// Orders better values first, and nulls last.
    order: DynComparator,
    /// For each group, an index into `candidates`.
    best: Vec<u32>,
}

impl Extreme {
    fn start(state: &ArrayRef, input: &ArrayRef, descending: bool) -> Result<Box<Self>, Invalid> {
        let candidates = concat(&[state, input])?;
        let options = SortOptions { descending, nulls_first: false };
        let order = make_comparator(&candidates, &candidates, options)?;
        Ok(Box::new(Self { candidates, order, best: (0..state.len() as u32).collect() }))
    }
}

impl Accumulator for Extreme {
    fn add(&mut self, row: usize, group: usize) {
        let candidate = self.best.len() + row;
        if (self.order)(candidate, self.best[group] as usize) == Ordering::Less {
            self.best[group] = candidate as u32;
        }
    }

    fn finish(self: Box<Self>) -> Result<ArrayRef, Invalid> {
        Ok(take(&self.candidates, &UInt32Array::from(self.best), None)?)
    }
}
