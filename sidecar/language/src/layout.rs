use std::fmt;

use runnel_model::{Name, Partitioning, Schema};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamKind {
    /// Keeps its rows.
    Stored,
    /// Keeps the last row of each key, and logs its changes until they have been read.
    Table { key: Vec<Name> },
    /// Logs its rows until its children have read them.
    Unstored,
    /// Like `Unstored`, but between two stages, with its rows spread over new partitions.
    Exchange,
    /// Like `Unstored`, but inside a definition.
    Relay,
}

impl StreamKind {
    /// Whether it is a definition's own affair, which cannot be found by name.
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

/// All that a reader needs to know of a stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub kind: StreamKind,
    pub schema: Schema,
    pub partitioning: Partitioning,
    /// Whether children inherit its offsets. Rows without any are numbered afresh when stored.
    pub has_offsets: bool,
}

impl Layout {
    /// Whether what was stored under this layout means the same under `newer`.
    pub fn grows_into(&self, newer: &Self) -> bool {
        newer.schema.columns().starts_with(self.schema.columns())
            && *newer == Self { schema: newer.schema.clone(), ..self.clone() }
    }
}
