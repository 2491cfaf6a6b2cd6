//! Assembles a column from the branches of a conditional.
//!
//! Each branch is evaluated only for the rows that take it, so that `if(n = 0, 0, 10 / n)` does not
//! fail the rows whose `n` is 0.

use arrow::{
    array::{Array, ArrayRef, BooleanArray, new_null_array},
    compute::interleave,
};
use runnel_model::{ColumnType, Invalid, ipc};

use crate::frame::Frame;

/// A column under construction. A row that takes no branch is null.
pub(crate) struct Branches<'a> {
    frame: &'a Frame<'a>,
    /// The rows that have taken no branch yet, as indices into the frame.
    undecided: Vec<u32>,
    /// The values of each branch. The first is a single null.
    values: Vec<ArrayRef>,
    /// For each row, the index of its branch and its index within that branch.
    sources: Vec<(usize, usize)>,
    bytes: usize,
}

impl<'a> Branches<'a> {
    pub(crate) fn new(frame: &'a Frame<'a>, kind: ColumnType) -> Self {
        let rows = frame.count();
        Self {
            frame,
            undecided: (0..rows as u32).collect(),
            values: vec![new_null_array(&kind.arrow(), 1)],
            sources: vec![(0, 0); rows],
            bytes: 0,
        }
    }

    pub(crate) fn undecided(&self) -> &[u32] {
        &self.undecided
    }

    /// Returns a frame of the undecided rows, or `None` if there are none left.
    pub(crate) fn undecided_frame(&self) -> Result<Option<Frame<'a>>, Invalid> {
        (!self.undecided.is_empty()).then(|| self.frame.subset(&self.undecided)).transpose()
    }

    /// Adds a branch. `takes` has an entry for each undecided row, and `evaluate` computes the
    /// values of those for which it is true. It is not called if there are none.
    pub(crate) fn add(
        &mut self,
        takes: &BooleanArray,
        evaluate: impl FnOnce(&Frame<'_>) -> Result<ArrayRef, Invalid>,
    ) -> Result<(), Invalid> {
        match self.decide(takes) {
            rows if rows.is_empty() => Ok(()),
            rows => self.put(&rows, evaluate(&self.frame.subset(&rows)?)?),
        }
    }

    /// Like [`Self::add`], for a branch whose values have already been computed.
    pub(crate) fn add_values(
        &mut self,
        takes: &BooleanArray,
        values: ArrayRef,
    ) -> Result<(), Invalid> {
        let rows = self.decide(takes);
        self.put(&rows, values)
    }

    pub(crate) fn finish(self) -> Result<ArrayRef, Invalid> {
        let values: Vec<&dyn Array> = self.values.iter().map(AsRef::as_ref).collect();
        Ok(interleave(&values, &self.sources)?)
    }

    /// Removes and returns the undecided rows for which `takes` is true.
    fn decide(&mut self, takes: &BooleanArray) -> Vec<u32> {
        let mut takes = takes.iter();
        self.undecided.extract_if(.., |_| takes.next() == Some(Some(true))).collect()
    }

    fn put(&mut self, rows: &[u32], values: ArrayRef) -> Result<(), Invalid> {
        for (index, row) in rows.iter().enumerate() {
            self.sources[*row as usize] = (self.values.len(), index);
        }
        self.bytes += ipc::column_bytes(&values);
        self.values.push(values);
        self.frame.check_size(self.bytes)
    }
}
