//! How a batch carries its bad rows to the node that sets them aside.
//!
//! Whoever finds a bad row, be it a parser, a forwarder or the node, *marks* it: the row gets its
//! error and its JSON in the column [`MARK_COLUMN`]. A marked batch is still one Arrow batch with one
//! row for each row of input, so it is buffered, retried and resumed like any other. The column's
//! type is a struct, which no stream can store, so a node that does not know it refuses the batch.

use std::{collections::BTreeMap, sync::Arc};

use arrow::{
    array::{
        Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, StructArray,
        UInt32Array,
    },
    compute::take,
    datatypes::{self, DataType, Field, FieldRef},
};
use serde_json::value::RawValue;

use crate::{
    column::Category,
    incoming::Incoming,
    input::BadRows,
    invalid,
    invalid::Invalid,
    ipc,
    json_row::JsonRow,
    limits,
    rejected::{Reason, RejectedRow, cut_error, cut_row},
    schema::Schema,
    time::Precision,
};

/// The column that holds the strings `error` and `row` for a bad row, and null for a good one.
pub const MARK_COLUMN: &str = "runnel.bad_row";
/// The key in a batch's schema metadata whose value overrides the stream's `badRows`.
pub const CHOICE_KEY: &str = "runnel.bad_rows";
/// What a bad row counts for on top of its error and its JSON: its time, reason and longest source.
const OVERHEAD_BYTES: usize = 64 + 2 * limits::NAME_BYTES;

impl BadRows {
    /// The choice in a batch's metadata, if it has one.
    pub fn stated_by(batch: &RecordBatch) -> Result<Option<Self>, Invalid> {
        let stated = batch.schema_ref().metadata().get(CHOICE_KEY).map(|text| text.parse());
        stated.transpose().map_err(|cause| invalid!("{CHOICE_KEY}: {cause}"))
    }

    /// Puts this choice in the batch's metadata.
    pub fn state_in(self, mut batch: RecordBatch) -> RecordBatch {
        batch.schema_metadata_mut().insert(CHOICE_KEY, self.to_string());
        batch
    }
}

/// Whether the batch's unfit rows are to be set aside, on a stream whose setting is `default`.
pub fn sets_aside(batch: &RecordBatch, default: Option<BadRows>) -> Result<bool, Invalid> {
    Ok(BadRows::stated_by(batch)?.or(default) == Some(BadRows::SetAside))
}

/// Whether the batch has the column of marks.
pub fn is_marked(batch: &RecordBatch) -> bool {
    batch.schema_ref().fields().iter().any(holds_marks)
}

fn holds_marks(field: &FieldRef) -> bool {
    field.name() == MARK_COLUMN && matches!(field.data_type(), DataType::Struct(_))
}

/// About the most memory that it takes to convert the batch to `schema` and set its bad rows aside.
pub fn work_bytes(batch: &RecordBatch, schema: &Schema) -> Result<usize, Invalid> {
    let stored_bytes = Incoming::with_oversized_rows(batch)?.stored_bytes(schema);
    let key_bytes: usize = batch.schema_ref().fields().iter().map(|field| field.name().len()).sum();
    let added_bytes = batch.num_rows() * (key_bytes + OVERHEAD_BYTES);
    Ok(stored_bytes + ipc::data_bytes(batch) + added_bytes.min(limits::BAD_ROWS_BYTES))
}

/// Reports each row of `batch` that is too large, or has a cell that does not convert to its type in
/// `schema`. Fails on what is wrong with the batch as a whole.
pub fn report_unfit_rows(
    batch: &RecordBatch,
    schema: &Schema,
    precision: Precision,
    report: &mut dyn FnMut(usize, Invalid) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    Incoming::with_oversized_rows(batch)?.report_unfit_rows(schema, precision, report)
}

/// A row that a write cannot store.
#[derive(Debug, Clone, PartialEq)]
pub struct BadRow {
    pub error: String,
    /// The row as a JSON object.
    pub row: String,
}

impl BadRow {
    /// Cuts an error or a row that is too long.
    pub fn new(error: &str, row: &str) -> Self {
        Self { error: cut_error(error).into(), row: cut_row(row).into() }
    }

    /// What it counts for against [`limits::BAD_ROWS_BYTES`].
    pub fn bytes(&self) -> usize {
        self.error.len() + self.row.len() + OVERHEAD_BYTES
    }
}

impl From<BadRow> for RejectedRow {
    fn from(BadRow { error, row }: BadRow) -> Self {
        Self { reason: Reason::Invalid, error, row }
    }
}

/// A batch, and which of its rows are bad.
pub struct MarkedBatch {
    /// It has no column of marks.
    batch: RecordBatch,
    /// By index. An index past the batch's end is that of a line that never became a row.
    bad: BTreeMap<usize, BadRow>,
    bad_bytes: usize,
    row_count: usize,
}

impl MarkedBatch {
    /// Takes the marks out of a batch, which may have none.
    pub fn read(mut batch: RecordBatch) -> Result<Self, Invalid> {
        let index = batch.schema_ref().fields().iter().position(holds_marks);
        let marks = index.map(|index| batch.remove_column(index));
        let row_count = batch.num_rows();
        let mut marked = Self { batch, bad: BTreeMap::new(), bad_bytes: 0, row_count };
        let Some(marks) = marks else { return Ok(marked) };

        let malformed =
            || invalid!("{MARK_COLUMN} must hold the strings error and row, and row a JSON object");
        let strings = |name| marks.as_struct().column_by_name(name)?.as_string_opt::<i32>();
        let (errors, rows) = strings("error").zip(strings("row")).ok_or_else(malformed)?;
        for index in (0..marks.len()).filter(|index| marks.is_valid(*index)) {
            let row = serde_json::from_str::<&RawValue>(rows.value(index)).ok().map(RawValue::get);
            let row = row.filter(|row| row.starts_with('{')).ok_or_else(malformed)?;
            marked.mark(index, || BadRow::new(errors.value(index), row))?;
        }
        Ok(marked)
    }

    /// The batch with all its rows as they came, and without marks.
    pub fn batch(&self) -> &RecordBatch {
        &self.batch
    }

    pub fn first_bad(&self) -> Option<&BadRow> {
        self.bad.values().next()
    }

    pub fn bad_count(&self) -> usize {
        self.bad.len()
    }

    /// Marks a row, unless it has a mark already. Fails if the bad rows are over their limit.
    pub fn mark(&mut self, row: usize, bad: impl FnOnce() -> BadRow) -> Result<(), Invalid> {
        if !self.bad.contains_key(&row) {
            self.bad_bytes += self.bad.entry(row).or_insert(bad()).bytes();
        }
        if self.bad_bytes > limits::BAD_ROWS_BYTES {
            return Err(invalid!(
                "the bad rows are over the limit of {} a batch; send fewer rows at once. The first is this: {}",
                limits::size(limits::BAD_ROWS_BYTES),
                self.first_bad().map_or("", |first| &first.error)
            ));
        }
        Ok(())
    }

    /// Adds a line that could not be split into values.
    pub fn push(&mut self, bad: BadRow) -> Result<(), Invalid> {
        self.row_count += 1;
        self.mark(self.row_count - 1, || bad)
    }

    /// Marks the rows that [`report_unfit_rows`] finds.
    pub fn mark_unfit(&mut self, schema: &Schema, precision: Precision) -> Result<(), Invalid> {
        let batch = self.batch.clone();
        report_unfit_rows(&batch, schema, precision, &mut |row, cause| {
            self.mark(row, || {
                let error = format!("row {} of the batch: {cause}", row + 1);
                BadRow::new(&error, &JsonRow::of_batch(&batch, row).finish())
            })
        })
    }

    /// Leaves out the columns that `schema` lacks, past the first `allowed` of them, and marks the rows
    /// that have values in those.
    pub fn mark_new_columns(&mut self, schema: &Schema, allowed: usize) -> Result<(), Invalid> {
        let batch = self.batch.clone();
        let fields = batch.schema_ref().fields().iter().enumerate();
        let excess: Vec<_> = fields
            .filter(|(_, field)| schema.position(field.name()).is_none())
            .skip(allowed)
            .collect();
        for (index, field) in excess.into_iter().rev() {
            let values = self.batch.remove_column(index);
            for row in (0..values.len()).filter(|row| values.is_valid(*row)) {
                let error = format!(
                    "column {:?} is new, and the stream takes no more columns",
                    field.name()
                );
                self.mark(row, || BadRow::new(&error, &JsonRow::of_batch(&batch, row).finish()))?;
            }
        }
        Ok(())
    }

    /// The good rows alone.
    pub fn good_rows(&self) -> Result<RecordBatch, Invalid> {
        self.taken(self.good_indexes().flatten().collect(), None)
    }

    pub fn into_bad_rows(self) -> impl Iterator<Item = BadRow> {
        self.bad.into_values()
    }

    /// The batch to send on, in which a bad row has its mark and is otherwise null.
    pub fn to_batch(&self) -> Result<RecordBatch, Invalid> {
        let strings = |name, text: fn(&BadRow) -> &str| {
            let texts = (0..self.row_count).map(|row| self.bad.get(&row).map(text));
            let field = Arc::new(Field::new(name, DataType::Utf8, true));
            (field, Arc::new(texts.collect::<StringArray>()) as ArrayRef)
        };
        let (fields, columns): (Vec<_>, Vec<_>) =
            [strings("error", |bad| &bad.error), strings("row", |bad| &bad.row)]
                .into_iter()
                .unzip();
        let nulls = columns[0].nulls().cloned();
        let marks = StructArray::try_new(fields.into(), columns, nulls)?;
        self.taken(self.good_indexes().collect(), Some(marks))
    }

    /// The index of each row, or `None` for a bad one.
    fn good_indexes(&self) -> impl Iterator<Item = Option<u32>> {
        (0..self.row_count).map(|row| (!self.bad.contains_key(&row)).then_some(row as u32))
    }

    /// The rows at `indexes`. A field in which only bad rows have values is left out, so that those
    /// rows add no column to the stream.
    fn taken(
        &self,
        indexes: UInt32Array,
        marks: Option<StructArray>,
    ) -> Result<RecordBatch, Invalid> {
        if self.bad.is_empty() {
            return Ok(self.batch.clone());
        }
        let has_values = |values: &ArrayRef| values.logical_null_count() < values.len();
        let mut fields = Vec::new();
        let mut columns = Vec::new();
        for (field, all) in self.batch.schema_ref().fields().iter().zip(self.batch.columns()) {
            let good = ipc::guarded(|| take(all, &indexes, None))?;
            let is_tag = Category::stated_by(field)? == Some(Category::Tag);
            if has_values(&good) || !has_values(all) || is_tag {
                fields.push(Field::clone(field).with_nullable(true));
                columns.push(good);
            }
        }
        if let Some(marks) = marks {
            fields.push(Field::new(MARK_COLUMN, marks.data_type().clone(), true));
            columns.push(Arc::new(marks));
        }
        let metadata = self.batch.schema_ref().metadata().clone();
        let schema = Arc::new(datatypes::Schema::new(fields).with_metadata(metadata));
        let options = RecordBatchOptions::new().with_row_count(Some(indexes.len()));
        Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::record_batch;
    use proptest::prelude::*;

    use super::*;
    use crate::column::Column;

    fn marked(batch: RecordBatch) -> Result<MarkedBatch, Invalid> {
        let schema = Schema::new([Column::parse("n", "int32", "").unwrap()]).unwrap();
        let mut marked = MarkedBatch::read(batch)?;
        marked.mark_unfit(&schema, Precision::Milliseconds).map(|()| marked)
    }

    #[test]
    fn a_bad_row_keeps_its_values_and_adds_no_column() {
        let large = "x".repeat(limits::ROW_BYTES);
        let batch = record_batch!(
            ("n", Float64, [1.0, f64::NAN, 3.0, 4.0]),
            ("time", Int64, [1, 2, i64::MAX, 4]),
            ("note", Utf8, [None, Some("a \"b\""), None, Some(&*large)])
        );
        let marked = marked(batch.unwrap()).unwrap();
        let good = record_batch!(("n", Float64, [1.0]), ("time", Int64, [1])).unwrap();
        assert_eq!(marked.good_rows().unwrap(), good);

        let bad: Vec<_> = marked.into_bad_rows().collect();
        let error = r#"row 2 of the batch: column "n" is int32, but NaN does not fit exactly"#;
        assert_eq!(bad[0], BadRow::new(error, r#"{"n":"NaN","time":2,"note":"a \"b\""}"#));
        assert!(bad[1].error.contains("outside the years"));
        assert!(bad[2].error.contains("4 MiB a row") && bad[2].row.starts_with(r#"{"truncated":"#));
    }

    #[test]
    fn a_mark_that_is_no_object_and_too_many_bad_rows_are_refused() {
        let mut forged = marked(record_batch!(("n", Int32, [1])).unwrap()).unwrap();
        forged.push(BadRow::new("why", "[1]")).unwrap();
        let refusal = MarkedBatch::read(forged.to_batch().unwrap()).err().unwrap();
        assert!(refusal.0.contains("a JSON object"));

        let many = record_batch!(("n", Float64, vec![0.5; 100_000])).unwrap();
        assert!(marked(many).err().unwrap().0.contains("32 MiB a batch"));
    }

    proptest! {
        #[test]
        fn every_row_is_good_or_bad_and_stays_so_on_the_wire(
            halves in prop::collection::vec(0..4_i32, 0..40),
        ) {
            let values: Vec<f64> = halves.iter().map(|half| f64::from(*half) / 2.0).collect();
            let mut sent = marked(record_batch!(("n", Float64, values.clone())).unwrap()).unwrap();
            sent.push(BadRow::new("line 9", "{}")).unwrap();
            let wire = ipc::encode(&BadRows::SetAside.state_in(sent.to_batch().unwrap())).unwrap();
            let received = MarkedBatch::read(ipc::decode(wire).unwrap()).unwrap();

            let good = received.good_rows().unwrap();
            prop_assert_eq!(good.num_rows(), halves.iter().filter(|half| *half % 2 == 0).count());
            prop_assert_eq!(good.num_rows() + received.bad_count(), halves.len() + 1);
            prop_assert_eq!(sets_aside(&good, None), Ok(true));
            prop_assert!(received.into_bad_rows().eq(sent.into_bad_rows()));
        }
    }
}
