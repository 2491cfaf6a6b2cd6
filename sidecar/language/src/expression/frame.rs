use arrow::{
    array::{ArrayRef, AsArray, UInt32Array},
    compute::take,
};
use runnel_model::{Invalid, invalid, ipc, limits};

use crate::Rows;

/// The rows that an expression runs on, and what it may use.
#[derive(Clone)]
pub(crate) struct Frame<'a> {
    pub(crate) rows: &'a Rows,
    /// Set inside a branch that only some of the rows have taken.
    selection: Option<UInt32Array>,
    pub(super) now_nanos: i64,
    /// The most that a result may take. Rows that pass it together are tried again in halves.
    room_bytes: usize,
}

impl<'a> Frame<'a> {
    pub(crate) fn new(rows: &'a Rows, now_nanos: i64) -> Self {
        let grown = ipc::data_bytes(&rows.batch) * limits::ROW_GROWTH_FACTOR
            + rows.count().max(1) * limits::ROW_GROWTH_BYTES;
        // Arrow's offsets and null masks come on top of a row's values.
        let room_bytes = grown.min(limits::ROW_BYTES + limits::ROW_GROWTH_BYTES);
        Self { rows, selection: None, now_nanos, room_bytes }
    }

    /// For rows that were made from this frame's, and so get no more room.
    pub(crate) fn of<'b>(&self, rows: &'b Rows) -> Frame<'b> {
        Frame { rows, selection: None, now_nanos: self.now_nanos, room_bytes: self.room_bytes }
    }

    pub(crate) fn check_room(&self, bytes: usize) -> Result<(), Invalid> {
        match bytes <= self.room_bytes {
            true => Ok(()),
            false => Err(invalid!(
                "a row may grow to 8 times its size and 32 KiB more, up to the limit of 4 MiB"
            )),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.selection.as_ref().map_or(self.rows.count(), UInt32Array::len)
    }

    /// Only the rows at these rising places.
    pub(super) fn only(&self, places: &[u32]) -> Result<Self, Invalid> {
        if places.len() == self.count() {
            return Ok(self.clone());
        }
        let places = UInt32Array::from(places.to_vec());
        let selection = match &self.selection {
            Some(selection) => take(selection, &places, None)?.as_primitive().clone(),
            None => places,
        };
        Ok(Self { selection: Some(selection), ..*self })
    }

    /// This frame's part of a column of all the rows.
    pub(super) fn select(&self, column: &ArrayRef) -> Result<ArrayRef, Invalid> {
        Ok(self.selection.as_ref().map_or(Ok(column.clone()), |it| take(column, it, None))?)
    }
}
