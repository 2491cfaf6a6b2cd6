//! Builds the columns of a command's report.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, StringArray, TimestampNanosecondArray, UInt64Array};
use runnel_model::ColumnType;

pub(crate) fn numbers(values: impl IntoIterator<Item = impl Into<u64>>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(values.into_iter().map(Into::into)))
}

pub(crate) fn texts(values: impl IntoIterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

pub(crate) fn flags(values: impl IntoIterator<Item = bool>) -> ArrayRef {
    Arc::new(BooleanArray::from_iter(values))
}

pub(crate) fn times(nanos: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    let times = TimestampNanosecondArray::from_iter(nanos);
    Arc::new(times.with_data_type(ColumnType::Timestamp.arrow()))
}
