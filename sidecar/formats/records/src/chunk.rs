//! A run of rows arranged by column, which is the unit that is converted to a batch.

use arrow::{array::ArrayRef, datatypes::FieldRef};
use indexmap::IndexMap;
use runnel_model::Name;

use crate::{cell::TextColumn, heading::Heading, location::Locations};

/// A run of the input's rows, arranged by column.
pub struct Chunk {
    pub locations: Locations,
    pub columns: IndexMap<Name, (Heading, Values)>,
    /// The entries of the `drop` setting that have matched a column.
    pub dropped: Vec<Name>,
    /// The approximate memory that the chunk takes.
    pub bytes: usize,
    /// A hash of the input from its start to the end of this chunk. It does not depend on how the
    /// earlier rows were divided into chunks.
    pub digest: u64,
}

impl Chunk {
    pub fn row_count(&self) -> usize {
        match &self.locations {
            Locations::Lines(lines) => lines.len(),
            Locations::Rows { count, .. } => *count,
        }
    }
}

/// The values of one column of a chunk.
pub enum Values {
    Text(TextColumn),
    Typed(FieldRef, ArrayRef),
}
