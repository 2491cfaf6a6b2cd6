//! Joins batches that were written with different columns into the rows of one block.

use arrow::{
    array::{RecordBatch, new_null_array},
    compute::concat,
    datatypes::{FieldRef, Schema},
    error::ArrowError,
};
use indexmap::IndexMap;
use itertools::Itertools;
use runnel_language::Changes;
use runnel_model::DELETED;

use crate::page::PAGE_CELLS;

/// Bounds the nulls that a block gives its rows, as a batch that is decoded on its own has none.
const MAX_CELLS: usize = 4 * PAGE_CELLS;

/// Consecutive batches, and every column that any of them has.
#[derive(Default)]
pub(crate) struct Joining {
    fields: IndexMap<String, FieldRef>,
    batches: Vec<RecordBatch>,
    rows: usize,
}

impl Joining {
    /// Adds the batch, unless readers could then tell a difference. The first is always added.
    pub(crate) fn try_add(&mut self, batch: RecordBatch) -> bool {
        if self.batches.last().is_some_and(|last| !self.can_join(last, &batch)) {
            return false;
        }
        for field in batch.schema_ref().fields() {
            if !self.fields.contains_key(field.name()) {
                self.fields.insert(field.name().clone(), field.clone());
            }
        }
        self.rows += batch.num_rows();
        self.batches.push(batch);
        true
    }

    /// A missing column reads as nulls, except for the hidden ones and `_deleted`.
    fn can_join(&self, last: &RecordBatch, batch: &RecordBatch) -> bool {
        let is_plain = |batch: &RecordBatch| {
            Changes::visible_columns(batch) == batch.num_columns()
                && batch.column_by_name(DELETED).is_none()
        };
        let fields = batch.schema_ref().fields();
        let has_same_types = fields
            .iter()
            .all(|field| self.fields.get(field.name()).is_none_or(|known| known == field));
        let added = fields.iter().filter(|field| !self.fields.contains_key(field.name())).count();
        let is_alike = last.schema_ref() == batch.schema_ref() || is_plain(last) && is_plain(batch);
        is_alike
            && has_same_types
            && (self.fields.len() + added) * (self.rows + batch.num_rows()) <= MAX_CELLS
    }

    pub(crate) fn finish(self) -> Result<RecordBatch, ArrowError> {
        let most_rows = self.batches.iter().map(RecordBatch::num_rows).max().unwrap_or(0);
        let columns = self.fields.values().map(|field| {
            let nulls = new_null_array(field.data_type(), most_rows);
            let part = |batch: &RecordBatch| {
                batch
                    .column_by_name(field.name())
                    .cloned()
                    .unwrap_or_else(|| nulls.slice(0, batch.num_rows()))
            };
            let parts = self.batches.iter().map(part).collect_vec();
            concat(&parts.iter().map(AsRef::as_ref).collect_vec())
        });
        let columns = columns.try_collect()?;
        RecordBatch::try_new(Schema::new(self.fields.into_values().collect_vec()).into(), columns)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::record_batch;

    use super::*;

    #[test]
    fn missing_columns_become_nulls_and_another_type_ends_the_block() {
        let mut joining = Joining::default();
        assert!(joining.try_add(record_batch!(("t", Int64, [1]), ("a", Int32, [5])).unwrap()));
        assert!(joining.try_add(record_batch!(("t", Int64, [2]), ("b", Utf8, ["x"])).unwrap()));
        assert!(!joining.try_add(record_batch!(("t", Int64, [3]), ("a", Int64, [6])).unwrap()));
        assert!(
            !joining
                .try_add(record_batch!(("t", Int64, [3]), ("_deleted", Boolean, [true])).unwrap())
        );
        let joined = record_batch!(
            ("t", Int64, [1, 2]),
            ("a", Int32, [Some(5), None]),
            ("b", Utf8, [None, Some("x")])
        );
        assert_eq!(joining.finish().unwrap(), joined.unwrap());
    }
}
