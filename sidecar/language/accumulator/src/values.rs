//! An aggregate's argument, converted once for a whole batch into the form that its accumulator takes.

use arrow::{
    array::{ArrayRef, AsArray},
    buffer::{NullBuffer, ScalarBuffer},
    datatypes::{DataType, Decimal128Type, Float64Type, Int64Type},
};
use runnel_model::{Invalid, strict_cast};
use runnel_rows::{nulls_and_nans, row_format::Encoded};

/// One aggregate's argument in each row of a batch.
pub struct Values {
    /// The rows to skip, which are those with a null or a NaN.
    skipped: Option<NullBuffer>,
    pub(crate) form: Form,
}

pub(crate) enum Form {
    /// Only whether there is a value matters.
    Present,
    Integers(ScalarBuffer<i64>),
    Decimals(ScalarBuffer<i128>),
    Doubles(ScalarBuffer<f64>),
    /// Times and values.
    Readings(ScalarBuffer<i64>, ScalarBuffer<f64>),
    Encoded(Encoded),
}

impl Values {
    pub(crate) fn new(column: &ArrayRef, form: Form) -> Self {
        Self { skipped: nulls_and_nans(column), form }
    }

    #[inline]
    pub(crate) fn skips(&self, row: usize) -> bool {
        self.skipped.as_ref().is_some_and(|skipped| skipped.is_null(row))
    }

    /// How many bytes a row's value may add to its group's state, beyond that state's usual size.
    pub fn bytes(&self, row: usize) -> usize {
        match &self.form {
            Form::Encoded(values) => values.row(row).len(),
            _ => 0,
        }
    }
}

impl Form {
    /// Numbers in the form in which they are summed without rounding.
    pub(crate) fn numbers(column: &ArrayRef) -> Result<Self, Invalid> {
        Ok(match column.data_type() {
            DataType::Float32 | DataType::Float64 => Self::Doubles(doubles(column)?),
            DataType::Decimal128(..) => {
                Self::Decimals(column.as_primitive::<Decimal128Type>().values().clone())
            }
            _ => Self::Integers(integers(column)?),
        })
    }
}

pub(crate) fn doubles(column: &ArrayRef) -> Result<ScalarBuffer<f64>, Invalid> {
    let doubles = arrow::compute::cast(column, &DataType::Float64)?;
    Ok(doubles.as_primitive::<Float64Type>().values().clone())
}

pub(crate) fn integers(column: &ArrayRef) -> Result<ScalarBuffer<i64>, Invalid> {
    Ok(strict_cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone())
}
