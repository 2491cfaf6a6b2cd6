use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, TimestampNanosecondArray},
    compute::{FilterBuilder, concat, concat_batches},
    datatypes::TimestampNanosecondType,
};
use runnel_model::{ColumnType, Invalid, Schema};
use serde::{Deserialize, Serialize};

/// An error can quote the value at fault, and ends up in a resource's status.
const ERROR_BYTES: usize = 300;

/// A batch, with the offsets that its rows have in a stored stream, if they have any.
#[derive(Debug, Clone, PartialEq)]
pub struct Rows {
    pub batch: RecordBatch,
    pub offsets: Option<Int64Array>,
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self { batch, offsets: None }
    }
}

impl Rows {
    pub fn count(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn times(&self) -> &[i64] {
        self.batch.column(0).as_primitive::<TimestampNanosecondType>().values()
    }

    /// All but the first `count`.
    pub fn skip(&self, count: usize) -> Self {
        self.slice(count, self.count() - count)
    }

    pub fn slice(&self, start: usize, count: usize) -> Self {
        let offsets = self.offsets.as_ref().map(|offsets| offsets.slice(start, count));
        Self { batch: self.batch.slice(start, count), offsets }
    }

    /// The rows for which `keep` is true; null counts as false.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self, Invalid> {
        let predicate = FilterBuilder::new(keep).optimize().build();
        let offsets = self.offsets.as_ref().map(|offsets| predicate.filter(offsets)).transpose()?;
        Ok(Self {
            batch: predicate.filter_record_batch(&self.batch)?,
            offsets: offsets.map(|offsets| offsets.as_primitive().clone()),
        })
    }

    pub fn concat<'a>(
        schema: &Schema,
        parts: impl IntoIterator<Item = &'a Self>,
    ) -> Result<Self, Invalid> {
        let parts: Vec<&Self> = parts.into_iter().collect();
        let batch = concat_batches(schema.arrow(), parts.iter().map(|part| &part.batch))?;
        let offsets: Vec<_> =
            parts.iter().filter_map(|part| Some(part.offsets.as_ref()? as _)).collect();
        let offsets = (!offsets.is_empty()).then(|| concat(&offsets)).transpose()?;
        Ok(Self { batch, offsets: offsets.map(|offsets| offsets.as_primitive().clone()) })
    }
}

pub(crate) fn timestamps(nanos: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(
        TimestampNanosecondArray::from_iter_values(nanos)
            .with_data_type(ColumnType::Timestamp.arrow()),
    )
}

/// The rows that were left out, while the rest of their batch went on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub late_rows: u64,
    pub failed_rows: u64,
    pub last_error: Option<String>,
}

impl Tally {
    pub fn add(&mut self, later: &Self) {
        self.late_rows += later.late_rows;
        self.failed_rows += later.failed_rows;
        self.last_error = later.last_error.clone().or(self.last_error.take());
    }

    pub(crate) fn fail(&mut self, Invalid(mut cause): Invalid) {
        if cause.len() > ERROR_BYTES {
            cause.replace_range(cause.floor_char_boundary(ERROR_BYTES).., "…");
        }
        self.failed_rows += 1;
        self.last_error = Some(cause);
    }
}
