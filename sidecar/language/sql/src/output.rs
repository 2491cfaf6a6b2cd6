//! Gives a result the names and the types that clients get.

use std::{collections::HashSet, sync::Arc};

use arrow::{
    array::{RecordBatch, RecordBatchOptions},
    datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit},
};
use datafusion::common::Result;
use itertools::Itertools;
use runnel_model::{ColumnType, strict_cast};

use crate::{functions::failed, names::ShownNames};

/// The columns of a result. They have a stream's types wherever those fit, and distinct names.
#[derive(Debug, Clone)]
pub struct Output {
    pub schema: SchemaRef,
}

impl Output {
    pub(crate) fn new(planned: &Schema, names: &ShownNames) -> Self {
        let mut taken = HashSet::new();
        let fields = planned.fields().iter().map(|field| {
            let wanted = names.get(field.name()).unwrap_or(field.name());
            let mut name = wanted.clone();
            for number in 2.. {
                if taken.insert(name.clone()) {
                    break;
                }
                name = format!("{wanted}_{number}");
            }
            Field::new(name, shown_type(field.data_type()), true)
        });
        Self { schema: Arc::new(Schema::new(fields.collect_vec())) }
    }

    pub fn show(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = batch.columns().iter().zip(self.schema.fields());
        let columns =
            columns.map(|(values, field)| strict_cast(values, field.data_type())).try_collect();
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns.map_err(failed)?,
            &options,
        )?)
    }
}

fn shown_type(kind: &DataType) -> DataType {
    match kind {
        DataType::Null => DataType::Utf8,
        // This is a reading of a wall clock, and no instant.
        DataType::Timestamp(_, None) => DataType::Timestamp(TimeUnit::Nanosecond, None),
        DataType::Duration(_) | DataType::Interval(_) => {
            DataType::Interval(IntervalUnit::MonthDayNano)
        }
        DataType::Time32(_) | DataType::Time64(_) => DataType::Time64(TimeUnit::Nanosecond),
        _ => ColumnType::from_arrow(kind).map_or_else(|| kind.clone(), ColumnType::arrow),
    }
}
