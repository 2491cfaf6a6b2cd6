use std::sync::Arc;

use arrow::{
    array::{
        Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, TimestampNanosecondArray,
        UInt32Array,
    },
    buffer::{BooleanBuffer, NullBuffer},
    compute::{FilterBuilder, concat, concat_batches, take_record_batch},
    datatypes::{Float32Type, Float64Type, TimestampNanosecondType},
};
use runnel_model::{ColumnType, Invalid, Schema};

/// A batch whose first column is `event_time`, with the offsets that its rows have in a stored
/// stream, if they have any.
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

    /// The event time of each row, in nanoseconds since 1970.
    pub fn times(&self) -> &[i64] {
        self.batch.column(0).as_primitive::<TimestampNanosecondType>().values()
    }

    /// Returns all but the first `count` rows.
    pub fn skip(&self, count: usize) -> Self {
        self.slice(count, self.count() - count)
    }

    pub fn slice(&self, start: usize, count: usize) -> Self {
        let offsets = self.offsets.as_ref().map(|offsets| offsets.slice(start, count));
        Self { batch: self.batch.slice(start, count), offsets }
    }

    /// Returns the rows for which `keep` is true. A null counts as false.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self, Invalid> {
        let predicate = FilterBuilder::new(keep).optimize().build();
        let offsets = self.offsets.as_ref().map(|offsets| predicate.filter(offsets)).transpose()?;
        Ok(Self {
            batch: predicate.filter_record_batch(&self.batch)?,
            offsets: offsets.map(|offsets| offsets.as_primitive().clone()),
        })
    }

    /// Returns the rows at these indices.
    pub fn take(&self, indices: &[u32]) -> Result<Self, Invalid> {
        let batch = take_record_batch(&self.batch, &UInt32Array::from(indices.to_vec()))?;
        let offsets = self.offsets.as_ref().map(|offsets| {
            Int64Array::from_iter_values(indices.iter().map(|row| offsets.value(*row as usize)))
        });
        Ok(Self { batch, offsets })
    }

    /// Joins `parts` into one batch. Either all of them must have offsets, or none.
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

/// Builds a timestamp column from nanoseconds since 1970.
pub fn timestamps(nanos: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(
        TimestampNanosecondArray::from_iter_values(nanos)
            .with_data_type(ColumnType::Timestamp.arrow()),
    )
}

/// The rows in which a column counts as null, or `None` if there are none.
pub fn nulls_and_nans(column: &ArrayRef) -> Option<NullBuffer> {
    let floats = column
        .as_primitive_opt::<Float32Type>()
        .map(|floats| BooleanBuffer::collect_bool(floats.len(), |row| !floats.value(row).is_nan()));
    let doubles = column.as_primitive_opt::<Float64Type>().map(|doubles| {
        BooleanBuffer::collect_bool(doubles.len(), |row| !doubles.value(row).is_nan())
    });
    let nans = floats.or(doubles).map(NullBuffer::new);
    NullBuffer::union(column.nulls(), nans.as_ref()).filter(|nulls| nulls.null_count() > 0)
}
