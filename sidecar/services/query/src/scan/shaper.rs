//! Turns pages into the batches of a plan's leaf.

use std::{collections::HashSet, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array},
    compute::{cast, take_record_batch},
    datatypes::{Field, SchemaRef},
};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use itertools::Itertools;
use runnel_catalog::Stream;
use runnel_error::{Result, error};
use runnel_model::{OFFSET, Schema, ipc};
use runnel_region::RowShape;

use super::stream::Page;

/// A query's pages are this much smaller than a pipeline's, since a slow client keeps one in memory.
pub(super) const PAGE_DIVISOR: usize = 8;
/// The most that an operator is given at once, unless one row is larger.
const PIECE_BYTES: usize = 3 << 20;

/// Gives stored rows the columns of a plan's leaf.
pub(super) struct Shaper {
    /// The stream's columns that the leaf has.
    stored: Schema,
    leaf: SchemaRef,
    /// The columns that a row lacks are filled in for this many rows at a time.
    max_rows: usize,
}

impl Shaper {
    pub(super) fn new(stream: &Stream, leaf: SchemaRef, added_cells: usize) -> Self {
        let wanted: HashSet<_> = leaf.fields().iter().map(|field| &**field.name()).collect();
        let stored = stream.layout.query_schema().select(|column| wanted.contains(&*column.name));
        let max_rows =
            RowShape { schema: &stored, added_cells }.rows_per_page().div_ceil(PAGE_DIVISOR);
        Self { stored, leaf, max_rows }
    }

    pub(super) fn batches(
        self: Arc<Self>,
        Page { parts, memory }: Page,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let max_rows = self.max_rows;
        let pieces = parts.into_iter().flat_map(move |part| pieces(part, max_rows));
        let shape = move |rows: Result<RecordBatch>| {
            let _held = &memory;
            self.shape(&rows?)
        };
        stream::iter(pieces.map(shape)).boxed()
    }

    fn shape(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let aligned = self.stored.aligned_columns(rows)?;
        let column = |field: &Arc<Field>| -> Result<ArrayRef> {
            let values = match self.stored.position(field.name()) {
                Some(position) => &aligned[position],
                None => rows
                    .column_by_name(OFFSET)
                    .ok_or_else(|| error!(Internal, "the rows have no offsets"))?,
            };
            // At most the time zone differs, or whether strings are in a dictionary.
            Ok(cast(values, field.data_type())?)
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            self.leaf.clone(),
            self.leaf.fields().iter().map(column).try_collect()?,
            &options,
        )?)
    }
}

/// Cuts rows into pieces of at most `max_rows`, and about [`PIECE_BYTES`].
fn pieces(rows: RecordBatch, max_rows: usize) -> impl Iterator<Item = Result<RecordBatch>> {
    let count = rows.num_rows();
    let piece_count = ipc::data_bytes(&rows).div_ceil(PIECE_BYTES).max(1);
    let step = count.div_ceil(piece_count).clamp(1, max_rows);
    (0..count).step_by(step).map(move |start| {
        let end = count.min(start + step);
        match piece_count {
            1 => Ok(rows.slice(start, end - start)),
            // A copy, because a sort would be charged for all the rows with each slice of them.
            _ => Ok(take_record_batch(
                &rows,
                &UInt64Array::from_iter_values(start as u64..end as u64),
            )?),
        }
    })
}
