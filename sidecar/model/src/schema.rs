//! The columns of a stream.

use std::{collections::HashMap, fmt, sync::Arc};

use arrow::{
    array::{BooleanArray, RecordBatch, new_null_array},
    datatypes::{self, SchemaRef},
};
use serde::{Deserialize, Serialize};

use crate::{
    column::{Category, Column, ColumnType},
    invalid,
    invalid::Invalid,
    limits,
    name::Name,
};

/// The name of every stream's first column, which holds each row's time.
pub const EVENT_TIME: &str = "event_time";
/// The name under which a row's offset is shown. The offset is stored beside the columns.
pub const OFFSET: &str = "offset";
/// The column that is true in a row which takes back an earlier one.
pub const DELETED: &str = "_deleted";
/// An alias of [`EVENT_TIME`], accepted in input and in expressions.
const TIME: &str = "time";
/// The names that a user's own columns cannot have.
pub const RESERVED_NAMES: [&str; 3] = [EVENT_TIME, TIME, OFFSET];

/// The columns of a stream, of which the first is `event_time`. Cheap to clone.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Vec<Column>", into = "Vec<Column>")]
pub struct Schema {
    columns: Arc<[Column]>,
    positions: Arc<HashMap<Name, usize>>,
    arrow: SchemaRef,
    /// Whether [`Self::with_deleted`] added the column `_deleted`.
    has_deleted_flag: bool,
}

impl Schema {
    /// A schema of `event_time` followed by `columns`.
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Result<Self, Invalid> {
        Self::default().extended(columns)
    }

    /// This schema followed by the `added` columns. Fails on a reserved or repeated name, or too
    /// many columns.
    pub fn extended(&self, added: impl IntoIterator<Item = Column>) -> Result<Self, Invalid> {
        let columns: Vec<Column> = self.columns.iter().cloned().chain(added).collect();
        if columns.len() > limits::COLUMNS {
            let count = columns.len();
            let limit = limits::COLUMNS;
            return Err(invalid!("{count} columns are over the limit of {limit}"));
        }
        let schema = Self::from(columns);
        for (position, Column { name, .. }) in schema.columns.iter().enumerate().skip(1) {
            if RESERVED_NAMES.contains(&&**name) {
                return Err(invalid!(
                    "the column name {name:?} is reserved; rename the column, or give it an alias"
                ));
            }
            if schema.positions[name] != position {
                return Err(invalid!("column {name:?} appears twice"));
            }
        }
        Ok(schema)
    }

    /// A schema of `event_time` and the columns that `keep` accepts.
    pub fn select(&self, keep: impl Fn(&Column) -> bool) -> Self {
        let kept = self.columns.iter().enumerate().filter(|(at, column)| *at == 0 || keep(column));
        let kept = kept.map(|(_, column)| column.clone()).collect::<Vec<_>>();
        Self { has_deleted_flag: self.has_deleted_flag, ..kept.into() }
    }

    /// This schema followed by `_deleted`, unless it has a column of that name. The column is false,
    /// and not null, in a batch that lacks it.
    pub fn with_deleted(&self) -> Self {
        if self.position(DELETED).is_some() {
            return self.clone();
        }
        let name = Name::builtin(DELETED);
        let flag = Column { name, kind: ColumnType::Boolean, category: Category::Field };
        Self { has_deleted_flag: true, ..[&self.columns[..], &[flag]].concat().into() }
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn kinds(&self) -> impl Iterator<Item = ColumnType> {
        self.columns.iter().map(|column| column.kind)
    }

    /// The index of the column with this name, which must be in lower case.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(if name == TIME { EVENT_TIME } else { name }).copied()
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.position(name).map(|position| &self.columns[position])
    }

    pub fn tags(&self) -> Vec<Name> {
        self.columns.iter().filter(|column| column.is_tag()).map(|tag| tag.name.clone()).collect()
    }

    pub fn arrow(&self) -> &SchemaRef {
        &self.arrow
    }

    /// Gives a stored batch exactly the columns of this schema. Columns that it lacks are filled
    /// with nulls.
    pub fn align(&self, batch: &RecordBatch) -> Result<RecordBatch, Invalid> {
        let mut found = vec![None; self.columns.len()];
        for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if let Some(position) = self.position(field.name()) {
                found[position] = Some(values.clone());
            }
        }
        let columns = found.into_iter().zip(self.arrow.fields()).map(|(values, field)| {
            values.unwrap_or_else(|| match self.has_deleted_flag && field.name() == DELETED {
                true => Arc::new(BooleanArray::from(vec![false; batch.num_rows()])),
                false => new_null_array(field.data_type(), batch.num_rows()),
            })
        });
        Ok(RecordBatch::try_new(self.arrow.clone(), columns.collect())?)
    }
}

impl Default for Schema {
    fn default() -> Self {
        let name = Name::builtin(EVENT_TIME);
        vec![Column { name, kind: ColumnType::Timestamp, category: Category::Field }].into()
    }
}

impl From<Vec<Column>> for Schema {
    fn from(columns: Vec<Column>) -> Self {
        let positions = columns.iter().map(|column| column.name.clone()).zip(0..).collect();
        let arrow = datatypes::Schema::new(columns.iter().map(Column::arrow).collect::<Vec<_>>());
        Self {
            columns: columns.into(),
            positions: Arc::new(positions),
            arrow: Arc::new(arrow),
            has_deleted_flag: false,
        }
    }
}

impl From<Schema> for Vec<Column> {
    fn from(schema: Schema) -> Self {
        schema.columns.to_vec()
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.columns == other.columns
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.columns.fmt(f)
    }
}
