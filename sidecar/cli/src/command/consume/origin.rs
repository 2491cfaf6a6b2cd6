//! The columns that say where a consumed row came from, and how often it has come.

use std::{iter, sync::Arc};

use anyhow::{Context, Result};
use arrow::{
    array::{ArrayRef, RecordBatch, StringArray, UInt32Array, UInt64Array},
    datatypes::{self, Field},
};
use runnel_client::Message;
use runnel_model::Schema;

pub(super) fn with_origin(message: &Message, shows_count: bool) -> Result<RecordBatch> {
    let rows = message.rows().context("the message holds no records")?;
    let delivery_count = shows_count.then_some(message.delivery_count);
    append_origin(rows, &message.stream, message.partition, message.offsets(), delivery_count)
}

/// Returns an empty batch with the columns that every message has.
pub(super) fn no_rows(shows_count: bool) -> Result<RecordBatch> {
    let rows = RecordBatch::new_empty(Schema::default().arrow().clone());
    append_origin(&rows, "", 0, iter::empty(), shows_count.then_some(1))
}

fn append_origin(
    rows: &RecordBatch,
    stream: &str,
    partition: u32,
    offsets: impl Iterator<Item = u64>,
    delivery_count: Option<u32>,
) -> Result<RecordBatch> {
    let count = rows.num_rows();
    let mut origin: Vec<(&str, ArrayRef)> = vec![
        ("_stream", Arc::new(StringArray::from_iter_values(iter::repeat_n(stream, count)))),
        ("_partition", Arc::new(UInt32Array::from_value(partition, count))),
        ("_offset", Arc::new(UInt64Array::from_iter_values(offsets))),
    ];
    if let Some(deliveries) = delivery_count {
        origin.push(("_delivery_count", Arc::new(UInt32Array::from_value(deliveries, count))));
    }
    let mut fields = rows.schema_ref().fields().to_vec();
    let mut columns = rows.columns().to_vec();
    for (name, values) in origin {
        fields.push(Field::new(name, values.data_type().clone(), false).into());
        columns.push(values);
    }
    Ok(RecordBatch::try_new(Arc::new(datatypes::Schema::new(fields)), columns)?)
}
