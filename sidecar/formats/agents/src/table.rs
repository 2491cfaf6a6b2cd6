//! Collects the rows for one stream, which need not all have the same columns.

use std::{borrow::Cow, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch, TimestampNanosecondArray},
    datatypes::{Field, Schema as ArrowSchema},
};
use indexmap::IndexMap;
use itertools::Itertools;
use runnel_model::{
    Category, Column, ColumnType, EVENT_TIME, Invalid, Name, RESERVED_NAMES, Schema, invalid, text,
};

use crate::values::{Value, Values};

/// What a column takes before it has any value.
const COLUMN_BYTES: usize = 512;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Cell<'a> {
    pub(crate) key: Cow<'a, str>,
    pub(crate) is_tag: bool,
    pub(crate) value: Value<'a>,
}

impl<'a> Cell<'a> {
    pub(crate) fn tag(key: &'a str, text: &'a str) -> Self {
        Self { key: key.into(), is_tag: true, value: Value::text(text) }
    }

    pub(crate) fn field(key: &'a str, value: Value<'a>) -> Self {
        Self { key: key.into(), is_tag: false, value }
    }
}

/// The rows of a request for one stream.
#[derive(Default)]
pub struct Table {
    times: Vec<Option<i64>>,
    /// By name, and whether it is a tag.
    columns: IndexMap<(Name, bool), Growing>,
    /// The column of each cell of the last row. The next row nearly always has the same.
    last_indexes: Vec<usize>,
    attempts: usize,
    text_bytes: usize,
}

struct Growing {
    spelling: String,
    /// `None` until a good row has the column.
    values: Option<Values>,
    rows: usize,
    /// The last call of [`Table::push`] that named it.
    attempt: usize,
}

impl Table {
    pub(crate) fn row_count(&self) -> usize {
        self.times.len()
    }

    /// Whether every row states its time. Only then is a request with the same rows surely a retry.
    pub fn has_all_times(&self) -> bool {
        self.times.iter().all(Option::is_some)
    }

    /// About the size of its batch, including the nulls that will fill its gaps.
    pub(crate) fn bytes(&self) -> usize {
        self.text_bytes
            + (self.columns.len() + 1) * (COLUMN_BYTES + self.times.len() * size_of::<f64>())
    }

    /// Adds a row. If that fails, none of it has been added.
    pub(crate) fn push(
        &mut self,
        time_nanos: Option<i64>,
        cells: &[Cell<'_>],
    ) -> Result<(), Invalid> {
        self.attempts += 1;
        self.last_indexes.resize(cells.len(), usize::MAX);
        for (place, cell) in cells.iter().enumerate() {
            let index = self.index_of(cell, self.last_indexes[place])?;
            if std::mem::replace(&mut self.columns[index].attempt, self.attempts) == self.attempts {
                return Err(invalid!("{:?} appears twice; names ignore case", cell.key));
            }
            self.last_indexes[place] = index;
        }
        let row = self.times.len();
        for (index, Cell { value, .. }) in self.last_indexes.iter().zip(cells) {
            let Growing { values, rows, .. } = &mut self.columns[*index];
            let values = values.get_or_insert_with(|| Values::new(value.kind()));
            if *rows < row {
                values.push_nulls(row - *rows);
            }
            values.push(value)?;
            *rows = row + 1;
            if let Value::Text(text) = value {
                self.text_bytes += text.len();
            }
        }
        self.times.push(time_nanos);
        Ok(())
    }

    fn index_of(&mut self, cell: &Cell<'_>, likely: usize) -> Result<usize, Invalid> {
        if let Some(((_, is_tag), column)) = self.columns.get_index(likely)
            && *is_tag == cell.is_tag
            && column.spelling == cell.key
        {
            return Ok(likely);
        }
        let entry = self.columns.entry((cell.key.parse()?, cell.is_tag));
        let index = entry.index();
        entry.or_insert_with(|| Growing {
            spelling: cell.key.to_string(),
            values: None,
            rows: 0,
            attempt: 0,
        });
        Ok(index)
    }

    /// The rows, under the names that they get in a stream with these columns.
    pub fn into_batch(mut self, stream: &Schema) -> Result<RecordBatch, Invalid> {
        self.columns.retain(|_, column| column.values.is_some());
        let names: Vec<_> = self
            .columns
            .keys()
            .map(|(name, is_tag)| self.stored_name(name, *is_tag, stream))
            .try_collect()?;
        let row_count = self.times.len();
        let times = TimestampNanosecondArray::from(self.times)
            .with_data_type(ColumnType::Timestamp.arrow());
        let mut fields = vec![Field::new(EVENT_TIME, ColumnType::Timestamp.arrow(), true)];
        let mut arrays = vec![Arc::new(times) as ArrayRef];
        for (name, ((_, is_tag), Growing { values, rows, .. })) in
            names.into_iter().zip(self.columns)
        {
            let Some(mut values) = values else { continue };
            values.push_nulls(row_count - rows);
            let array = values.finish();
            let plain = Field::new(&*name, array.data_type().clone(), true);
            fields.push(match (values, stream.column(&name)) {
                (Values::Mixed(_, guess), _) => {
                    plain.with_metadata([(text::GUESS_KEY, guess.to_string())])
                }
                (_, None) if is_tag => {
                    Column::new(name, ColumnType::String, Category::Tag)?.arrow()
                }
                _ => plain,
            });
            arrays.push(array);
        }
        Ok(RecordBatch::try_new(ArrowSchema::new(fields).into(), arrays)?)
    }

    /// A tag and a field may share a name. The one that the stream has keeps it, or else the tag.
    fn stored_name(&self, name: &Name, is_tag: bool, stream: &Schema) -> Result<Name, Invalid> {
        let has_twin = self.columns.contains_key(&(name.clone(), !is_tag));
        let suffix = match (is_tag, stream.column(name)) {
            _ if RESERVED_NAMES.contains(&&**name) => "_",
            (true, Some(stored))
                if stored.category == Category::Field
                    && (has_twin || stored.kind != ColumnType::String) =>
            {
                "_tag"
            }
            (false, Some(stored))
                if stored.is_tag() || has_twin && stored.category != Category::Field =>
            {
                "_field"
            }
            (false, None) if has_twin => "_field",
            _ => return Ok(name.clone()),
        };
        format!("{name}{suffix}").parse()
    }
}
