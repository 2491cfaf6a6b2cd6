//! Rows that may replace or delete earlier ones.
//!
//! A row that can still change has an id. A later row with the same id takes its place:
//!
//! ```text
//! Put #1 (a, 10)    Put #2 (b, 5)    Put #1 (a, 12)    Delete #2 (b, 5)    leaves (a, 12)
//! ```
//!
//! A change does not carry the row that it replaces. Instead, each operator remembers what it made of
//! an id, and takes back exactly that. So it stays right even if it began after the first row, or if a
//! filter in front of it was edited in between.

use std::sync::Arc;

use arrow::{
    array::{
        ArrayRef, AsArray, FixedSizeBinaryArray, Int64Array, RecordBatch, UInt8Array, UInt32Array,
    },
    compute::take,
    datatypes::{Field, Int64Type, Schema as ArrowSchema, UInt8Type},
};
use itertools::Itertools;
use runnel_model::{Invalid, Schema, invalid};
use xxhash_rust::xxh3::xxh3_128;

use crate::rows::{Rows, timestamps};

/// Begins the names of the columns that a log stores beside users' own. No user's name can hold it.
const HIDDEN: char = '\u{1}';
const ACTION: &str = "\u{1}action";
const ID: &str = "\u{1}id";
const ARRIVAL: &str = "\u{1}arrival";

/// Identifies a row, through all its changes, within one partition. It is a 128-bit hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RowId([u8; Self::BYTES]);

impl RowId {
    pub const BYTES: usize = 16;

    /// The id of whatever `parts` identify, when written one after another.
    pub fn of(parts: &[&[u8]]) -> Self {
        let hash = match parts {
            [only] => xxh3_128(only),
            _ => xxh3_128(&parts.concat()),
        };
        Self(hash.to_be_bytes())
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// What a row does. Logs store the numbers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Action {
    /// Adds the row, in place of the one with the same id, if any.
    #[default]
    Put = 0,
    /// Deletes the row with the same id, whose values it repeats. Subscribers see it.
    Delete = 1,
    /// Deletes the row with the same id, because a filter or an exchange has taken its new version
    /// elsewhere. It has only a time, and only operators see it.
    Withdraw = 2,
    /// A Kafka record with no value. It deletes its key in a table, and is a plain row elsewhere.
    Tombstone = 3,
    /// Replaces a row that is so old that operators may have forgotten its id. One that has must not
    /// add it a second time.
    Amend = 4,
}

impl Action {
    const ALL: [Self; 5] = [Self::Put, Self::Delete, Self::Withdraw, Self::Tombstone, Self::Amend];

    /// Whether the row only takes back an earlier one.
    pub fn is_removal(self) -> bool {
        matches!(self, Self::Delete | Self::Withdraw)
    }
}

/// How a row relates to earlier ones. The default is a new row that will never change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    pub id: Option<RowId>,
    pub action: Action,
}

/// Rows, with what operators need to know about each.
#[derive(Debug, Clone, PartialEq)]
pub struct Changes {
    pub rows: Rows,
    /// `None` if every row has the default mark.
    pub marks: Option<Vec<Mark>>,
    /// When each row arrived. It is `None` unless an operator needs it.
    pub arrivals: Option<Vec<i64>>,
}

impl<T: Into<Rows>> From<T> for Changes {
    fn from(rows: T) -> Self {
        Self { rows: rows.into(), marks: None, arrivals: None }
    }
}

impl Changes {
    pub fn empty(schema: &Schema) -> Self {
        RecordBatch::new_empty(schema.arrow().clone()).into()
    }

    pub fn marked(rows: impl Into<Rows>, marks: Vec<Mark>) -> Self {
        let has_marks = marks.iter().any(|mark| *mark != Mark::default());
        Self { rows: rows.into(), marks: has_marks.then_some(marks), arrivals: None }
    }

    pub fn count(&self) -> usize {
        self.rows.count()
    }

    pub fn mark(&self, row: usize) -> Mark {
        self.marks.as_ref().map_or_else(Mark::default, |marks| marks[row])
    }

    /// When a row arrived. One that an operator has just made arrived at `now_nanos`.
    pub fn arrival(&self, row: usize, now_nanos: i64) -> i64 {
        self.arrivals.as_ref().map_or(now_nanos, |arrivals| arrivals[row])
    }

    pub fn slice(&self, start: usize, count: usize) -> Self {
        Self {
            rows: self.rows.slice(start, count),
            marks: self.marks.as_ref().map(|marks| marks[start..][..count].to_vec()),
            arrivals: self.arrivals.as_ref().map(|times| times[start..][..count].to_vec()),
        }
    }

    /// Returns the rows at these indices.
    pub fn take(&self, indices: &[u32]) -> Result<Self, Invalid> {
        if indices.iter().copied().eq(0..self.count() as u32) {
            return Ok(self.clone());
        }
        Ok(Self {
            rows: self.rows.take(indices)?,
            marks: pick(&self.marks, indices),
            arrivals: pick(&self.arrivals, indices),
        })
    }

    /// Joins `parts` into one batch.
    pub fn concat(schema: &Schema, parts: &[Self]) -> Result<Self, Invalid> {
        let marks = parts.iter().flat_map(|part| (0..part.count()).map(|row| part.mark(row)));
        let filled = || parts.iter().filter(|part| part.count() > 0);
        let arrivals: Option<Vec<&[i64]>> = filled().map(|part| part.arrivals.as_deref()).collect();
        Ok(Self {
            rows: Rows::concat(schema, parts.iter().map(|part| &part.rows))?,
            marks: filled().any(|part| part.marks.is_some()).then(|| marks.collect()),
            arrivals: arrivals.filter(|parts| !parts.is_empty()).map(|parts| parts.concat()),
        })
    }

    /// Keeps these ids apart from those of rows with another `scope`, which they are about to be
    /// mixed with.
    pub fn scope_ids(&mut self, scope: &[u8]) {
        for id in self.marks.iter_mut().flatten().filter_map(|mark| mark.id.as_mut()) {
            *id = RowId::of(&[scope, id.as_bytes()]);
        }
    }

    /// Marks the `rows` that were computed from these changes, whose indices are the rising
    /// `origins`. A change with an id and no result is withdrawn, since an earlier version of it may
    /// have had one. Returns the new changes, and their origins.
    pub fn derive(
        &self,
        mut rows: Rows,
        mut origins: Vec<u32>,
    ) -> Result<(Self, Vec<u32>), Invalid> {
        let mut marks = None;
        if let Some(own) = &self.marks {
            let mut results = (0..).zip(&origins).peekable();
            let mut kept = (Vec::new(), Vec::new(), Vec::new());
            for (origin, mark) in (0..).zip(own) {
                match results.next_if(|(_, next)| **next == origin) {
                    Some((result, _)) => kept.extend([(origin, Some(result), *mark)]),
                    None if mark.id.is_none() => {}
                    None => {
                        kept.extend([(origin, None, Mark { action: Action::Withdraw, ..*mark })])
                    }
                }
            }
            let (all_origins, results, all_marks) = kept;
            if all_origins.len() > origins.len() {
                rows = self.with_blanks(&rows, results, &all_origins)?;
            }
            origins = all_origins;
            marks = Some(all_marks);
        }
        Ok((Self { rows, marks, arrivals: pick(&self.arrivals, &origins) }, origins))
    }

    /// Takes `results` from `rows`. Where there is none, the row has only its origin's time and offset.
    fn with_blanks(
        &self,
        rows: &Rows,
        results: Vec<Option<u32>>,
        origins: &[u32],
    ) -> Result<Rows, Invalid> {
        let times = results.iter().zip(origins).map(|(result, origin)| match result {
            Some(result) => rows.times()[*result as usize],
            None => self.rows.times()[*origin as usize],
        });
        let mut columns = vec![timestamps(times)];
        let results = UInt32Array::from(results);
        for column in &rows.batch.columns()[1..] {
            columns.push(take(column, &results, None)?);
        }
        let offsets = self.rows.offsets.as_ref().map(|offsets| {
            Int64Array::from_iter_values(origins.iter().map(|row| offsets.value(*row as usize)))
        });
        Ok(Rows { batch: RecordBatch::try_new(rows.batch.schema(), columns)?, offsets })
    }

    /// Returns the rows as a log stores them, with the marks and arrivals in hidden columns.
    pub fn into_stored(self) -> Result<Rows, Invalid> {
        let mut hidden: Vec<(&str, ArrayRef)> = Vec::new();
        if let Some(marks) = self.marks {
            let actions = UInt8Array::from_iter_values(marks.iter().map(|mark| mark.action as u8));
            let ids = marks.iter().map(|mark| mark.id.map(|id| id.0));
            let ids =
                FixedSizeBinaryArray::try_from_sparse_iter_with_size(ids, RowId::BYTES as i32)?;
            hidden.push((ACTION, Arc::new(actions)));
            hidden.push((ID, Arc::new(ids)));
        }
        if let Some(arrivals) = self.arrivals {
            hidden.push((ARRIVAL, Arc::new(Int64Array::from(arrivals))));
        }
        if hidden.is_empty() {
            return Ok(self.rows);
        }
        let (schema, mut columns, _) = self.rows.batch.into_parts();
        let mut fields = schema.fields().to_vec();
        for (name, column) in hidden {
            fields.push(Arc::new(Field::new(name, column.data_type().clone(), true)));
            columns.push(column);
        }
        let batch = RecordBatch::try_new(Arc::new(ArrowSchema::new(fields)), columns)?;
        Ok(Rows { batch, offsets: self.rows.offsets })
    }

    /// Gives `rows` the marks and arrivals from the hidden columns of `stored`, which are the same
    /// rows as their log has them.
    pub fn from_stored(rows: Rows, stored: &RecordBatch) -> Result<Self, Invalid> {
        let actions =
            stored.column_by_name(ACTION).and_then(AsArray::as_primitive_opt::<UInt8Type>);
        let ids = stored.column_by_name(ID).and_then(AsArray::as_fixed_size_binary_opt);
        let marks = actions.zip(ids).map(|(actions, ids)| {
            let marks = actions.values().iter().zip(ids).map(|(number, id)| {
                let action = Action::ALL.get(usize::from(*number));
                let action =
                    *action.ok_or_else(|| invalid!("a row has the unknown action {number}"))?;
                Ok::<_, Invalid>(Mark { id: id.and_then(RowId::from_bytes), action })
            });
            marks.try_collect()
        });
        let arrivals =
            stored.column_by_name(ARRIVAL).and_then(AsArray::as_primitive_opt::<Int64Type>);
        Ok(Self {
            rows,
            marks: marks.transpose()?,
            arrivals: arrivals.map(|arrivals| arrivals.values().to_vec()),
        })
    }

    /// How many of a stored batch's columns are not hidden.
    pub fn visible_columns(stored: &RecordBatch) -> usize {
        let fields = stored.schema_ref().fields().iter();
        fields.filter(|field| !field.name().starts_with(HIDDEN)).count()
    }
}

fn pick<T: Copy>(values: &Option<Vec<T>>, indices: &[u32]) -> Option<Vec<T>> {
    values.as_ref().map(|values| indices.iter().map(|index| values[*index as usize]).collect())
}
