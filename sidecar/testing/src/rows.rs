//! Rows to write in tests.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, Int64Array, RecordBatch, StringArray},
    datatypes::Schema,
};
use runnel_model::Column;

/// A row for each `n`: at `n` milliseconds, from the device `d<n % 7>`.
#[allow(clippy::unwrap_used, reason = "a failure here is the failure of a test")]
pub fn numbers(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    let n = Int64Array::from_iter_values(values);
    let devices = StringArray::from_iter_values(n.values().iter().map(|n| format!("d{}", n % 7)));
    let fields = [("time", "int64", ""), ("device", "string", "tag"), ("n", "int64", "")]
        .map(|(name, kind, category)| Column::parse(name, kind, category).unwrap().arrow());
    let columns: Vec<ArrayRef> = vec![Arc::new(n.clone()), Arc::new(devices), Arc::new(n)];
    RecordBatch::try_new(Arc::new(Schema::new(fields.to_vec())), columns).unwrap()
}

/// `count` batches of ten [`numbers`] each, from 0.
pub fn tens(count: i64) -> impl Iterator<Item = RecordBatch> {
    (0..count).map(|batch| numbers(batch * 10..batch * 10 + 10))
}
