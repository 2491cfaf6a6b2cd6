//! A run of rows arranged by column, which is the unit that is converted to a batch.

use arrow::{array::ArrayRef, datatypes::FieldRef};
use indexmap::IndexMap;
use runnel_model::{JsonRow, Name, bad_rows::BadRow};

use crate::{
    cell::{Quoting, TextColumn},
    heading::Heading,
    location::Locations,
};

/// A run of the input's rows, arranged by column.
pub struct Chunk {
    pub locations: Locations,
    pub columns: IndexMap<Name, (Heading, Values)>,
    /// The rows that could not be split into cells. They are not among the rows of `columns`.
    pub broken: Vec<BadRow>,
    /// The entries of the `drop` setting that have matched a column.
    pub dropped: Vec<Name>,
    /// The approximate memory that the chunk takes.
    pub bytes: usize,
    /// A hash of the input from its start to the end of this chunk. It does not depend on how the
    /// earlier rows were divided into chunks.
    pub digest: u64,
}

impl Chunk {
    /// A row as the input has it, as a JSON object.
    pub fn row_json(&self, row: usize) -> String {
        let mut object = JsonRow::default();
        for (name, (_, values)) in &self.columns {
            match values {
                Values::Typed(_, array) => object.push_cell(name, array, row),
                Values::Text(texts) => {
                    let cell = texts.cell(row);
                    match cell.quoting {
                        Quoting::Null => {}
                        Quoting::Literal => object.push_json(name, cell.text),
                        _ => object.push_string(name, cell.text),
                    }
                }
            }
        }
        object.finish()
    }

    /// The number of rows in `columns`. It is zero if all the chunk's rows are broken.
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
