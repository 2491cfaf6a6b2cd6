//! The columns that say where a consumed row came from.

use std::{iter, sync::Arc};

use anyhow::{Context, Result};
use arrow::{
    array::{ArrayRef, RecordBatch, StringArray, UInt32Array, UInt64Array},
    datatypes::{self, Field},
};
use runnel_client::Message;
use runnel_model::Schema;

pub(super) fn with_origin(message: &Message) -> Result<RecordBatch> {
    let rows = message.rows().context("the message holds no records")?;
    append_origin(rows, &message.stream, message.partition, message.offsets())
}

/// Returns an empty batch with the columns that every message has.
pub(super) fn no_rows() -> Result<RecordBatch> {
    append_origin(&RecordBatch::new_empty(Schema::default().arrow().clone()), "", 0, iter::empty())
}

fn append_origin(
    rows: &RecordBatch,
    stream: &str,
    partition: u32,
    offsets: impl Iterator<Item = u64>,
) -> Result<RecordBatch> {
    let count = rows.num_rows();
    let origin: [(&str, ArrayRef); 3] = [
        ("_stream", Arc::new(StringArray::from_iter_values(iter::repeat_n(stream, count)))),
        ("_partition", Arc::new(UInt32Array::from_value(partition, count))),
        ("_offset", Arc::new(UInt64Array::from_iter_values(offsets))),
    ];
    let mut fields = rows.schema_ref().fields().to_vec();
    let mut columns = rows.columns().to_vec();
    for (name, values) in origin {
        fields.push(Field::new(name, values.data_type().clone(), false).into());
        columns.push(values);
    }
    Ok(RecordBatch::try_new(Arc::new(datatypes::Schema::new(fields)), columns)?)
}
