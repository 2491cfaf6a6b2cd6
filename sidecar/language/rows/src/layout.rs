use std::fmt;

use arrow::array::RecordBatch;
use bytes::Bytes;
use itertools::Itertools;
use runnel_model::{ColumnType, Invalid, Name, Partitioning, Schema};
use serde::{Deserialize, Serialize};

use crate::{
    changes::{Changes, Mark},
    mutability::{Implied, Mutability},
    rows::Rows,
    table_value::{MAX_GENERATION, TableValue, decode_rows},
};

/// What a stream stores, and for how long.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamKind {
    /// A stream that keeps its rows.
    Stored,
    /// A table, which keeps the last row of each key. It also logs its changes until they have been
    /// read.
    Table { key: Vec<Name> },
    /// A stream that keeps its rows only until its children have read them.
    Unstored,
    /// An unstored log between two stages of a definition, which repartitions the rows.
    Exchange,
    /// An unstored log between two stages of a definition, which leaves each row in its partition.
    Relay,
}

impl StreamKind {
    /// Whether the stream is internal to a definition, and so cannot be referred to by name.
    pub fn is_hidden(&self) -> bool {
        matches!(self, Self::Exchange | Self::Relay)
    }
}

impl fmt::Display for StreamKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stored => "stream",
            Self::Table { .. } => "table",
            Self::Unstored | Self::Exchange | Self::Relay => "unstored",
        })
    }
}

/// The shape of a stream, which is all that is needed to plan a definition or a query that reads
/// it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub kind: StreamKind,
    pub schema: Schema,
    pub partitioning: Partitioning,
    /// Whether the stream's children inherit its rows' offsets. Rows without offsets are given new
    /// ones when they are stored.
    pub has_offsets: bool,
    #[serde(default)]
    pub mutability: Mutability,
    /// Where rows are kept as a table's values: the columns' types before each change of type, oldest first.
    #[serde(default)]
    pub former_kinds: Vec<Vec<ColumnType>>,
}

impl Layout {
    /// The layout of a stream whose rows never change, and have offsets.
    pub fn of_stream(kind: StreamKind, schema: Schema, partitioning: Partitioning) -> Self {
        let mutability = Mutability::default();
        Self { kind, schema, partitioning, has_offsets: true, mutability, former_kinds: Vec::new() }
    }

    /// The columns of the stream's log, as subscribers see them.
    pub fn log_schema(&self) -> Schema {
        if self.mutability.deletes { self.schema.with_deleted() } else { self.schema.clone() }
    }

    /// The columns that a query sees. A table no longer has the rows that were deleted.
    pub fn query_schema(&self) -> Schema {
        match self.kind {
            StreamKind::Table { .. } => self.schema.clone(),
            _ => self.log_schema(),
        }
    }

    /// Whether it is a table that has all the rows which its children were given and not told to take
    /// back, apart from those that expired. One that keeps only each key's newest window does not.
    pub fn is_whole_table(&self) -> bool {
        matches!(self.kind, StreamKind::Table { .. }) && self.mutability.implied == Implied::IdOfKey
    }

    /// Decodes values of the table.
    pub fn decode_rows(&self, values: &[Bytes]) -> Result<RecordBatch, Invalid> {
        decode_rows(&self.schema, &self.former_kinds, values)
    }

    /// Turns values of the table into the rows of a copy, from which a new reader starts.
    pub fn copy_rows(&self, values: &[Bytes]) -> Result<Rows, Invalid> {
        let mark = |value: &Bytes| {
            TableValue::parse(value).map(|value| Mark { id: value.notes.id, ..Mark::default() })
        };
        Changes::marked(self.decode_rows(values)?, values.iter().map(mark).try_collect()?)
            .into_stored()
    }

    /// The value under which the table stores an encoded `row`.
    pub fn value<'a>(&self, row: &'a [u8], now_nanos: i64) -> TableValue<'a> {
        TableValue {
            written_nanos: now_nanos,
            generation: self.former_kinds.len(),
            columns: self.schema.columns().len(),
            row,
            ..TableValue::default()
        }
    }

    /// Whether data stored under this layout can be read under `newer`. That may add columns at the
    /// end, and widen the type of a column that is in no key.
    pub fn can_evolve_into(&self, newer: &Self) -> bool {
        let table_key = match &self.kind {
            StreamKind::Table { key } => &key[..],
            _ => &[],
        };
        let is_key = |name| table_key.contains(name) || self.partitioning.key.contains(name);
        let mut columns = self.schema.columns().iter().zip(newer.schema.columns());
        self.schema.evolved(newer.schema.columns()).is_some()
            && columns.all(|(old, new)| old.kind == new.kind || !is_key(&old.name))
            && newer.former_kinds.len() <= MAX_GENERATION
            && (&self.kind, &self.partitioning, self.has_offsets)
                == (&newer.kind, &newer.partitioning, newer.has_offsets)
    }

    /// Takes over what the rows that were stored under `earlier` still need.
    pub fn succeed(&mut self, earlier: &Self) {
        self.mutability.deletes |= earlier.mutability.deletes;
        if let Some(evolved) = earlier.schema.evolved(self.schema.columns()) {
            self.schema = evolved;
        }
        self.former_kinds = earlier.former_kinds.clone();
        let is_retyped =
            earlier.schema.kinds().zip(self.schema.kinds()).any(|(old, new)| old != new);
        if is_retyped
            && (matches!(self.kind, StreamKind::Table { .. }) || self.mutability.withdraws)
        {
            self.former_kinds.push(earlier.schema.kinds().collect());
        }
    }
}
