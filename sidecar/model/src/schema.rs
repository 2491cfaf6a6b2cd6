//! The columns of a stream.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use arrow::{
    array::{ArrayRef, BooleanArray, RecordBatch, new_null_array},
    datatypes::{self, SchemaRef},
};
use serde::{Deserialize, Serialize};

use crate::{
    column::{Category, Column, ColumnType},
    convert::strict_cast,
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
#[serde(from = "Vec<StoredColumn>", into = "Vec<StoredColumn>")]
pub struct Schema {
    columns: Arc<[Column]>,
    positions: Arc<HashMap<Name, usize>>,
    arrow: SchemaRef,
    /// Whether [`Self::with_deleted`] added the column `_deleted`.
    has_deleted_flag: bool,
    /// The type that each retyped column was created with. Equality ignores it.
    first_kinds: Arc<BTreeMap<Name, ColumnType>>,
}

/// A column in the stored form of a schema.
#[derive(Serialize, Deserialize)]
struct StoredColumn {
    name: Name,
    kind: ColumnType,
    category: Category,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first_kind: Option<ColumnType>,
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
        let schema = Self { first_kinds: self.first_kinds.clone(), ..Self::from(columns) };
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

    /// The schema that a stream with this one has once its columns are `columns`. It remembers which
    /// types have changed, since the stored rows keep the old ones. `None` unless `columns` start
    /// with this schema's, each in the same type or [a wider one](ColumnType::widens_to).
    ///
    /// A field may also become a tag, since a device's write does not say which of its strings are.
    pub fn evolved(&self, columns: &[Column]) -> Option<Self> {
        let mut first_kinds = (*self.first_kinds).clone();
        for (old, new) in self.columns.iter().zip(columns.get(..self.columns.len())?) {
            if old.kind.widens_to(new.kind)
                && (&old.name, old.category) == (&new.name, new.category)
            {
                first_kinds.entry(old.name.clone()).or_insert(old.kind);
            } else if old != new
                && !(old.category == Category::Field
                    && (&old.name, old.kind) == (&new.name, new.kind))
            {
                return None;
            }
        }
        Some(Self { first_kinds: first_kinds.into(), ..columns.to_vec().into() })
    }

    /// Whether the type of any column has been changed.
    pub fn is_retyped(&self) -> bool {
        !self.first_kinds.is_empty()
    }

    /// The type that each column was created with.
    pub fn first_kinds(&self) -> impl Iterator<Item = ColumnType> {
        let first = |column: &Column| *self.first_kinds.get(&column.name).unwrap_or(&column.kind);
        self.columns.iter().map(first)
    }

    /// A schema of `event_time` and the columns that `keep` accepts. It also keeps the flag of
    /// [`Self::with_deleted`], without which a deletion would look like a new row.
    pub fn select(&self, keep: impl Fn(&Column) -> bool) -> Self {
        let is_kept = |(at, column): &(usize, &Column)| {
            *at == 0 || Some(*at) == self.deleted_flag() || keep(column)
        };
        let kept = self.columns.iter().enumerate().filter(is_kept);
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
        let columns = [&self.columns[..], &[flag]].concat();
        Self { has_deleted_flag: true, first_kinds: self.first_kinds.clone(), ..columns.into() }
    }

    /// The index of the column that [`Self::with_deleted`] added.
    pub fn deleted_flag(&self) -> Option<usize> {
        self.has_deleted_flag.then(|| self.columns.len() - 1)
    }

    /// Undoes [`Self::with_deleted`].
    pub fn without_deleted(&self) -> Self {
        let Some(flag) = self.deleted_flag() else { return self.clone() };
        Self { first_kinds: self.first_kinds.clone(), ..self.columns[..flag].to_vec().into() }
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
    /// with nulls, and those that were stored in a narrower type are converted.
    pub fn align(&self, batch: &RecordBatch) -> Result<RecordBatch, Invalid> {
        Ok(RecordBatch::try_new(self.arrow.clone(), self.aligned_columns(batch)?)?)
    }

    /// The columns of [`Self::align`]. Here even `event_time` may be missing.
    pub fn aligned_columns(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>, Invalid> {
        let mut found = vec![None; self.columns.len()];
        for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if let Some(position) = self.position(field.name()) {
                found[position] = Some(widened(values, &self.columns[position])?);
            }
        }
        let columns = found.into_iter().zip(self.arrow.fields()).map(|(values, field)| {
            values.unwrap_or_else(|| match self.has_deleted_flag && field.name() == DELETED {
                true => Arc::new(BooleanArray::from(vec![false; batch.num_rows()])),
                false => new_null_array(field.data_type(), batch.num_rows()),
            })
        });
        Ok(columns.collect())
    }
}

fn widened(values: &ArrayRef, Column { name, kind, .. }: &Column) -> Result<ArrayRef, Invalid> {
    match ColumnType::from_arrow(values.data_type()) {
        Some(stored) if stored.widens_to(*kind) => strict_cast(values, &kind.arrow()),
        Some(stored) if kind.widens_to(stored) => {
            Err(invalid!("column {name:?} became {stored} while it was read; try again"))
        }
        _ => Ok(values.clone()),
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
            first_kinds: Arc::default(),
        }
    }
}

impl From<Schema> for Vec<Column> {
    fn from(schema: Schema) -> Self {
        schema.columns.to_vec()
    }
}

impl From<Vec<StoredColumn>> for Schema {
    fn from(stored: Vec<StoredColumn>) -> Self {
        let retyped =
            stored.iter().filter_map(|column| Some((column.name.clone(), column.first_kind?)));
        let first_kinds = Arc::new(retyped.collect());
        let column = |StoredColumn { name, kind, category, .. }| Column { name, kind, category };
        Self { first_kinds, ..stored.into_iter().map(column).collect::<Vec<_>>().into() }
    }
}

impl From<Schema> for Vec<StoredColumn> {
    fn from(schema: Schema) -> Self {
        let stored = |Column { name, kind, category }| {
            let first_kind = schema.first_kinds.get(&name).copied();
            StoredColumn { name, kind, category, first_kind }
        };
        schema.columns.iter().cloned().map(stored).collect()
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
