//! Checks a written batch against the limits, and converts it to its stream's schema.

use std::{collections::HashSet, ops::Range, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, TimestampNanosecondArray},
    compute::{cast, kernels::length::length},
    datatypes::{self, DataType, TimestampNanosecondType, UInt64Type},
};

use crate::{
    column::{Category, Column, ColumnType},
    convert::convert,
    invalid,
    invalid::{Invalid, did_you_mean, request_too_large},
    limits,
    name::Name,
    schema::{EVENT_TIME, Schema},
    text,
    time::Precision,
};

/// A batch as a user wrote it. It is within the limits, but not yet matched to its stream's schema.
#[derive(Debug)]
pub struct Incoming {
    columns: Vec<WrittenColumn>,
    rows: usize,
    /// The rows that are over the limit of a row. Only [`Self::with_oversized_rows`] lets any in.
    oversized: Vec<usize>,
}

/// A callback that gets the index of a row that cannot be stored, and the cause.
type Report<'a> = &'a mut dyn FnMut(usize, Invalid) -> Result<(), Invalid>;

#[derive(Debug)]
struct WrittenColumn {
    name: Name,
    category: Option<Category>,
    /// Set if the values are text that is still to be parsed. See [`text::GUESS_KEY`].
    guess: Option<String>,
    values: ArrayRef,
    /// The total size of its strings or blobs, with dictionaries and views expanded.
    text_bytes: usize,
}

impl Incoming {
    /// Fails if the batch is over a limit, or if a column's name is invalid or repeated.
    pub fn new(batch: &RecordBatch) -> Result<Self, Invalid> {
        let incoming = Self::with_oversized_rows(batch)?;
        match incoming.oversized.first() {
            None => Ok(incoming),
            Some(row) => Err(invalid!(
                "row {} of the batch is over the limit of {} a row",
                row + 1,
                limits::size(limits::ROW_BYTES)
            )),
        }
    }

    /// Like [`Self::new`], but leaves it to [`Self::report_unfit_rows`] to find rows that are too
    /// large.
    pub(crate) fn with_oversized_rows(batch: &RecordBatch) -> Result<Self, Invalid> {
        let Sizes { text_bytes, oversized } = measure(batch)?;
        let time_only = Schema::default();
        let mut seen = HashSet::new();
        let fields = batch.schema_ref().fields().iter();
        let columns =
            fields.zip(batch.columns()).zip(text_bytes).map(|((field, values), text_bytes)| {
                let name: Name = field.name().parse()?;
                let name = time_only.column(&name).map_or(name, |time| time.name.clone());
                if !seen.insert(name.clone()) {
                    return Err(invalid!("column {name:?} appears twice"));
                }
                let guess = field.metadata().get(text::GUESS_KEY).cloned();
                Ok(WrittenColumn {
                    name,
                    guess,
                    category: Category::stated_by(field)?,
                    values: values.clone(),
                    text_bytes,
                })
            });
        let columns = columns.collect::<Result<_, _>>()?;
        let incoming = Self { columns, rows: batch.num_rows(), oversized };
        incoming.check_size(&time_only).map(|()| incoming)
    }

    /// The size of the columns once converted to the types of `schema`. This can be far more than
    /// their size on the wire.
    pub fn stored_bytes(&self, schema: &Schema) -> usize {
        let bytes = |written: &WrittenColumn| {
            let known = schema.column(&written.name).map(|column| column.kind);
            match known.or_else(|| ColumnType::from_arrow(written.values.data_type())) {
                Some(ColumnType::String | ColumnType::Blob) => {
                    written.text_bytes + self.rows * size_of::<i32>()
                }
                kind => {
                    self.rows * kind.and_then(|kind| kind.arrow().primitive_width()).unwrap_or(0)
                }
            }
        };
        self.columns.iter().map(bytes).sum()
    }

    fn check_size(&self, schema: &Schema) -> Result<(), Invalid> {
        (self.stored_bytes(schema) <= limits::REQUEST_BYTES)
            .then_some(())
            .ok_or_else(request_too_large)
    }

    /// The columns that `schema` lacks. Those with no type yet, such as Arrow's null type, are left
    /// out.
    pub fn new_columns(&self, schema: &Schema) -> Result<Vec<Column>, Invalid> {
        let unknown = self.columns.iter().filter(|column| {
            let has_no_type =
                column.values.data_type().is_null() || column.guess.as_deref() == Some("");
            schema.position(&column.name).is_none() && !has_no_type
        });
        unknown
            .map(|WrittenColumn { name, guess, category, values, .. }| {
                let arrow = values.data_type();
                let kind = match guess {
                    Some(guess) => {
                        guess.parse().map_err(|cause| invalid!("column {name:?}: {cause}"))?
                    }
                    None => ColumnType::from_arrow(arrow).ok_or_else(|| {
                        invalid!("column {name:?} has Arrow type {arrow}, which cannot be stored")
                    })?,
                };
                Column::new(name.clone(), kind, category.unwrap_or_default())
            })
            .collect()
    }

    /// Fails if the batch has a column that `schema` lacks. Use it for a stream that allows no new
    /// columns.
    pub fn check_known(&self, schema: &Schema) -> Result<(), Invalid> {
        self.new_columns(schema)?.first().map_or(Ok(()), |Column { name, .. }| {
            let hint = did_you_mean(name, schema.columns().iter().map(|column| &column.name));
            Err(invalid!("column {name:?} is new, and allowNewColumns is false{hint}"))
        })
    }

    /// Returns a copy of `written` in which each row that has no time gets `now_nanos`, or `None`
    /// if every row has a time already. `written` must be the batch that `self` was made from.
    pub fn fill_missing_times(
        &self,
        written: &RecordBatch,
        precision: Precision,
        now_nanos: i64,
    ) -> Result<Option<RecordBatch>, Invalid> {
        let time = self.columns.iter().position(|column| *column.name == *EVENT_TIME);
        let is_complete = |column: &WrittenColumn| {
            column.guess.is_none() && column.values.logical_null_count() == 0
        };
        if time.is_some_and(|time| is_complete(&self.columns[time])) {
            return Ok(None);
        }
        let times = self.conform(&Schema::default(), precision, now_nanos)?;
        let others = written.project(
            &(0..self.columns.len()).filter(|index| Some(*index) != time).collect::<Vec<_>>(),
        )?;
        let fields = [&times.schema_ref().fields()[..], others.schema_ref().fields()].concat();
        let columns = [times.columns(), others.columns()].concat();
        let schema =
            datatypes::Schema::new(fields).with_metadata(written.schema_ref().metadata().clone());
        Ok(Some(RecordBatch::try_new(Arc::new(schema), columns)?))
    }

    /// Converts the batch to its stored form: `event_time` without nulls, then the written columns
    /// in the stream's order and types. `schema` must already include the [new
    /// columns](Self::new_columns).
    pub fn conform(
        &self,
        schema: &Schema,
        precision: Precision,
        arrival_nanos: i64,
    ) -> Result<RecordBatch, Invalid> {
        self.check_size(schema)?;
        let mut placed = Vec::with_capacity(self.columns.len() + 1);
        let mut times = None;
        for written in &self.columns {
            let Some(position) = schema.position(&written.name) else { continue };
            let column = &schema.columns()[position];
            written.check_category(column)?;
            let values = written.convert(&written.values, column, precision)?;
            match position {
                0 => times = Some(values),
                _ => placed.push((position, values)),
            }
        }
        placed.push((0, self.times_or(times, arrival_nanos)));
        placed.sort_unstable_by_key(|(position, _)| *position);

        let (fields, columns): (Vec<_>, Vec<_>) = placed
            .into_iter()
            .map(|(position, values)| (schema.arrow().fields()[position].clone(), values))
            .unzip();
        Ok(RecordBatch::try_new(Arc::new(datatypes::Schema::new(fields)), columns)?)
    }

    /// Reports each row that is too large, and each cell that does not convert to its type in
    /// `schema`. A column that `schema` lacks is tried in the type that it would get.
    pub(crate) fn report_unfit_rows(
        &self,
        schema: &Schema,
        precision: Precision,
        report: Report<'_>,
    ) -> Result<(), Invalid> {
        for row in &self.oversized {
            let limit = limits::size(limits::ROW_BYTES);
            report(*row, invalid!("it is over the limit of {limit} a row"))?;
        }
        let added = self.new_columns(schema)?;
        for written in &self.columns {
            let new = || added.iter().find(|column| column.name == written.name);
            if let Some(column) = schema.column(&written.name).or_else(new) {
                written.check_category(column)?;
                written.report_unfit_cells(0..self.rows, column, precision, report)?;
            }
        }
        Ok(())
    }

    fn times_or(&self, times: Option<ArrayRef>, arrival_nanos: i64) -> ArrayRef {
        let filled = match times {
            Some(times) if times.null_count() == 0 => return times,
            Some(times) => {
                let times = times.as_primitive::<TimestampNanosecondType>().iter();
                TimestampNanosecondArray::from_iter_values(
                    times.map(|time| time.unwrap_or(arrival_nanos)),
                )
            }
            None => TimestampNanosecondArray::from_value(arrival_nanos, self.rows),
        };
        Arc::new(filled.with_data_type(ColumnType::Timestamp.arrow()))
    }
}

impl WrittenColumn {
    fn check_category(&self, Column { name, category, .. }: &Column) -> Result<(), Invalid> {
        match self.category {
            Some(stated) if stated != *category => Err(invalid!(
                "column {name:?} has the category {category}, but the batch says {stated}"
            )),
            _ => Ok(()),
        }
    }

    /// Converts `values`, which are all or some of this column's.
    fn convert(
        &self,
        values: &ArrayRef,
        Column { name, kind, .. }: &Column,
        precision: Precision,
    ) -> Result<ArrayRef, Invalid> {
        let Some(cells) = values.as_string_opt::<i32>().filter(|_| self.guess.is_some()) else {
            return convert(values, *kind, precision)
                .map_err(|cause| invalid!("column {name:?} is {kind}, but {cause}"));
        };
        text::parse(cells.iter(), *kind, precision).map_err(|(row, cause)| match values.len() {
            1 => invalid!("column {name:?}: {cause}"),
            _ => invalid!("column {name:?}, in row {} of the batch: {cause}", row + 1),
        })
    }

    /// Finds the cells that do not convert by bisection, which is cheap while they are few.
    fn report_unfit_cells(
        &self,
        rows: Range<usize>,
        column: &Column,
        precision: Precision,
        report: Report<'_>,
    ) -> Result<(), Invalid> {
        match self.convert(&self.values.slice(rows.start, rows.len()), column, precision) {
            Ok(_) => Ok(()),
            Err(cause) if rows.is_empty() => Err(cause),
            Err(cause) if rows.len() == 1 => report(rows.start, cause),
            Err(_) => {
                let middle = rows.start.midpoint(rows.end);
                self.report_unfit_cells(rows.start..middle, column, precision, report)?;
                self.report_unfit_cells(middle..rows.end, column, precision, report)
            }
        }
    }
}

struct Sizes {
    /// The bytes of text in each column.
    text_bytes: Vec<usize>,
    /// The rows that are over the limit of a row.
    oversized: Vec<usize>,
}

/// Checks the batch's dimensions, and measures its columns and rows.
/// Text is measured expanded, because a dictionary or a view can be far smaller on the wire.
fn measure(batch: &RecordBatch) -> Result<Sizes, Invalid> {
    let rows = batch.num_rows();
    let columns = batch.num_columns();
    if rows > limits::BATCH_ROWS {
        return Err(invalid!(
            "{rows} rows are over the limit of {} a batch; send smaller batches",
            limits::BATCH_ROWS
        ));
    }
    if columns > limits::COLUMNS {
        return Err(invalid!("{columns} columns are over the limit of {}", limits::COLUMNS));
    }

    if rows * columns > limits::REQUEST_BYTES {
        return Err(request_too_large());
    }

    let mut row_bytes = vec![0; rows];
    let mut fixed_bytes = 0;
    let mut text_bytes = vec![0; columns];
    for (values, text_bytes) in batch.columns().iter().zip(&mut text_bytes) {
        match ColumnType::from_arrow(values.data_type()) {
            Some(ColumnType::String | ColumnType::Blob) => {
                let lengths = cast(&length(values)?, &DataType::UInt64)?;
                for (total, bytes) in row_bytes.iter_mut().zip(lengths.as_primitive::<UInt64Type>())
                {
                    *total += bytes.unwrap_or(0) as usize;
                    *text_bytes += bytes.unwrap_or(0) as usize;
                }
            }
            Some(kind) => fixed_bytes += kind.arrow().primitive_width().unwrap_or(0),
            None => {}
        }
    }
    let oversized = (0..rows).filter(|row| row_bytes[*row] + fixed_bytes > limits::ROW_BYTES);
    Ok(Sizes { text_bytes, oversized: oversized.collect() })
}

#[cfg(test)]
mod tests {
    use arrow::array::{
        Date32Array, DictionaryArray, Int8Array, StringArray, TimestampSecondArray, record_batch,
    };

    use super::*;
    use crate::schema::EVENT_TIME;

    fn schema() -> Schema {
        let columns = [("site", "string", "tag"), ("temp", "double", ""), ("n", "int32", "")];
        Schema::new(
            columns.map(|(name, kind, category)| Column::parse(name, kind, category).unwrap()),
        )
        .unwrap()
    }

    fn conform(batch: &RecordBatch) -> Result<RecordBatch, Invalid> {
        Incoming::new(batch)?.conform(&schema(), Precision::Milliseconds, 99)
    }

    fn times(batch: &RecordBatch) -> &[i64] {
        batch[EVENT_TIME].as_primitive::<TimestampNanosecondType>().values()
    }

    #[test]
    fn columns_take_the_order_and_types_of_the_stream() {
        let written = record_batch!(
            ("N", Float64, [2.0, -0.0]),
            ("temp", Int64, [20, 21]),
            ("time", Int64, [Some(5), None])
        );
        let stored = conform(&written.unwrap()).unwrap();
        let expected = record_batch!(("temp", Float64, [20.0, 21.0]), ("n", Int32, [2, 0]));
        assert_eq!(stored.project(&[1, 2]).unwrap(), expected.unwrap());
        assert_eq!(times(&stored), [5_000_000, 99]);
    }

    #[test]
    fn a_date_that_no_file_could_hold_is_refused() {
        let date = |days| {
            convert(
                &(Arc::new(Date32Array::from(vec![days])) as _),
                ColumnType::Date,
                Precision::default(),
            )
        };
        assert!(date(2_932_896).is_ok() && date(-719_162).is_ok());
        assert!(date(2_932_897).unwrap_err().0.contains("1 to 9999"));
    }

    #[test]
    fn what_dataframes_produce_is_accepted() {
        let site: DictionaryArray<datatypes::Int8Type> = ["north"].into_iter().collect();
        let written = RecordBatch::try_from_iter([
            ("site", Arc::new(site) as ArrayRef),
            ("event_time", Arc::new(TimestampSecondArray::from(vec![2]))),
        ]);
        let stored = conform(&written.unwrap()).unwrap();
        assert_eq!(stored["site"].as_string::<i32>().value(0), "north");
        assert_eq!(times(&stored), [2_000_000_000]);
    }

    #[test]
    fn a_lossy_or_unrelated_value_refuses_the_batch_and_names_the_column() {
        for (written, message) in [
            (
                record_batch!(("temp", Utf8, ["warm"])),
                r#""temp" is double, but the batch has string"#,
            ),
            (record_batch!(("n", Float64, [1.0, 1.5])), r#""n" is int32, but 1.5, in row 2"#),
            (record_batch!(("n", Int64, [1 << 40])), r#""n" is int32, but 1099511627776"#),
            (record_batch!(("temp", Int64, [(1 << 53) + 1])), r#""temp" is double, but 9007"#),
            (record_batch!(("time", Int64, [i64::MAX])), "outside the years"),
            (record_batch!(("time", Int64, [1]), ("Event_Time", Int64, [1])), "appears twice"),
        ] {
            let error = conform(&written.unwrap()).unwrap_err().0;
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn sizes_are_measured_after_a_dictionary_is_expanded() {
        let repeated = |bytes: usize, rows: usize| {
            let text = Arc::new(StringArray::from(vec!["x".repeat(bytes)]));
            let site = DictionaryArray::new(Int8Array::from_value(0, rows), text);
            Incoming::new(&RecordBatch::try_from_iter([("site", Arc::new(site) as _)]).unwrap())
        };
        assert!(repeated(limits::ROW_BYTES - size_of::<i32>(), 16).is_ok());
        assert!(repeated(limits::ROW_BYTES, 17).unwrap_err().0.contains("64 MiB"));
        assert!(repeated(limits::ROW_BYTES + 1, 1).unwrap_err().0.contains("4 MiB a row"));
    }
}
