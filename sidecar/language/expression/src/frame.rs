use arrow::{
    array::{ArrayRef, AsArray, UInt32Array},
    compute::take,
};
use runnel_model::{Invalid, invalid, ipc, limits};
use runnel_rows::Rows;

/// The input of an evaluation: the rows, the value of `now()`, and a limit on the result's size.
#[derive(Clone)]
pub struct Frame<'a> {
    pub rows: &'a Rows,
    /// Inside a branch of a conditional, the indices of the rows that have taken it.
    selection: Option<UInt32Array>,
    pub(crate) now_nanos: i64,
    /// The size limit of a result. It is for all the rows together, so a caller that hits it
    /// retries with half of them.
    max_bytes: usize,
}

impl<'a> Frame<'a> {
    pub fn new(rows: &'a Rows, now_nanos: i64) -> Self {
        let grown = ipc::data_bytes(&rows.batch) * limits::ROW_GROWTH_FACTOR
            + rows.count().max(1) * limits::ROW_GROWTH_BYTES;
        // The margin over the row limit is for Arrow's offsets and null masks, which come on top of
        // a row's values.
        let max_bytes = grown.min(limits::ROW_BYTES + limits::ROW_GROWTH_BYTES);
        Self { rows, selection: None, now_nanos, max_bytes }
    }

    /// Returns a frame for rows that were computed from this frame's. It keeps the same size limit,
    /// so that a chain of projections cannot multiply the allowed growth.
    pub fn with_rows<'b>(&self, rows: &'b Rows) -> Frame<'b> {
        Frame { rows, selection: None, now_nanos: self.now_nanos, max_bytes: self.max_bytes }
    }

    /// Fails if a result of this size is over the limit.
    pub(crate) fn check_size(&self, bytes: usize) -> Result<(), Invalid> {
        match bytes <= self.max_bytes {
            true => Ok(()),
            false => Err(invalid!(
                "a row may grow to {} times its size and {} more, up to the limit of {}",
                limits::ROW_GROWTH_FACTOR,
                limits::size(limits::ROW_GROWTH_BYTES),
                limits::size(limits::ROW_BYTES)
            )),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.selection.as_ref().map_or(self.rows.count(), UInt32Array::len)
    }

    /// Returns a frame of only the rows at these indices, which must be in ascending order.
    pub(crate) fn subset(&self, indices: &[u32]) -> Result<Self, Invalid> {
        if indices.len() == self.count() {
            return Ok(self.clone());
        }
        let indices = UInt32Array::from(indices.to_vec());
        let selection = match &self.selection {
            Some(selection) => take(selection, &indices, None)?.as_primitive().clone(),
            None => indices,
        };
        Ok(Self { selection: Some(selection), ..*self })
    }

    /// Picks this frame's rows out of a column of the whole batch.
    pub(crate) fn select(&self, column: &ArrayRef) -> Result<ArrayRef, Invalid> {
        Ok(self
            .selection
            .as_ref()
            .map_or(Ok(column.clone()), |selection| take(column, selection, None))?)
    }
}
