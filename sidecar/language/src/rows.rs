use arrow::{
    array::{AsArray, BooleanArray, Int64Array, RecordBatch},
    compute::{FilterBuilder, concat, concat_batches},
};
use runnel_model::{Invalid, Schema};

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

/// The rows that failed on their own, while the rest of their batch went on.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Failures {
    pub rows: u64,
    pub last: Option<Invalid>,
}

impl Failures {
    pub(crate) fn count(&mut self, cause: Invalid) {
        self.rows += 1;
        self.last = Some(cause);
    }
}
