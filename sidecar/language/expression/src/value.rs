use arrow::{
    array::{Array, ArrayRef, Datum, UInt32Array},
    compute::take,
    error::ArrowError,
};
use runnel_model::{ColumnType, Invalid, strict_cast};

/// The result of an expression: a column, or one constant that stands for every row.
#[derive(Clone)]
pub(crate) struct Value {
    pub(crate) array: ArrayRef,
    pub(crate) is_constant: bool,
}

impl From<ArrayRef> for Value {
    fn from(array: ArrayRef) -> Self {
        Self { array, is_constant: false }
    }
}

impl Datum for Value {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_constant)
    }
}

impl Value {
    pub(crate) fn constant(array: ArrayRef) -> Self {
        Self { array, is_constant: true }
    }

    /// Replaces the array. A constant stays a constant.
    pub(crate) fn with(&self, array: ArrayRef) -> Self {
        Self { array, is_constant: self.is_constant }
    }

    pub(crate) fn cast(&self, kind: ColumnType) -> Result<Self, Invalid> {
        Ok(self.with(strict_cast(&self.array, &kind.arrow())?))
    }

    /// Returns the value as a column, repeating a constant `rows` times.
    pub(crate) fn repeated(&self, rows: usize) -> Result<ArrayRef, ArrowError> {
        match self.is_constant {
            true => take(&self.array, &UInt32Array::from_value(0, rows), None),
            false => Ok(self.array.clone()),
        }
    }
}
