use std::fmt;

use runnel_model::{Name, Partitioning, Schema};
use serde::{Deserialize, Serialize};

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
}

impl Layout {
    /// Whether data stored under this layout can be read under `newer`, which may only add columns
    /// at the end.
    pub fn can_evolve_into(&self, newer: &Self) -> bool {
        newer.schema.columns().starts_with(self.schema.columns())
            && *newer == Self { schema: newer.schema.clone(), ..self.clone() }
    }
}
