//! Expressions that run a branch only on the rows that take it, so that no other row can fail there.

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_null_array},
    compute::{interleave, is_not_null, take},
};
use runnel_model::{ColumnType, Invalid, ipc};

use super::{Frame, Typed, binary::combine};
use crate::syntax::BinaryOperator;

/// `if` and `case`.
#[derive(Debug, Clone)]
pub(super) struct Choice {
    /// What each arm's test is compared with. Without it, the tests are conditions.
    pub(super) subject: Option<Typed>,
    /// A test and its result.
    pub(super) arms: Vec<[Typed; 2]>,
    pub(super) otherwise: Typed,
}

impl Choice {
    pub(super) fn parts(&self) -> impl Iterator<Item = &Typed> {
        self.subject.iter().chain(self.arms.iter().flatten()).chain([&self.otherwise])
    }

    pub(super) fn evaluate(&self, frame: &Frame<'_>) -> Result<ArrayRef, Invalid> {
        let subject = self.subject.as_ref().map(|it| it.evaluate(frame)).transpose()?;
        let mut picks = Picks::new(frame, self.otherwise.kind);
        for [test, result] in &self.arms {
            let Some(mut passes) = picks.evaluate_open(test)? else { break };
            if let Some(subject) = &subject {
                let subject = take(subject, &UInt32Array::from(picks.open.clone()), None)?;
                passes = combine(BinaryOperator::Equal, &subject.into(), &passes.into())?.array;
            }
            picks.fill(passes.as_boolean(), result)?;
        }
        picks.fill(&vec![true; picks.open.len()].into(), &self.otherwise)?;
        picks.finish()
    }
}

pub(super) fn coalesce(candidates: &[Typed], frame: &Frame<'_>) -> Result<ArrayRef, Invalid> {
    let mut picks = Picks::new(frame, candidates[0].kind);
    for candidate in candidates {
        let Some(values) = picks.evaluate_open(candidate)? else { break };
        let is_present = is_not_null(&values)?;
        let places = picks.close(&is_present);
        picks.put(&places, arrow::compute::filter(&values, &is_present)?)?;
    }
    picks.finish()
}

/// A column that is put together from branches. A row that takes none is null.
pub(super) struct Picks<'a> {
    frame: &'a Frame<'a>,
    /// The rows that have taken no branch yet.
    open: Vec<u32>,
    branches: Vec<ArrayRef>,
    /// For each row, its branch and its place there.
    picks: Vec<(usize, usize)>,
    bytes: usize,
}

impl<'a> Picks<'a> {
    pub(super) fn new(frame: &'a Frame<'a>, kind: ColumnType) -> Self {
        let (rows, branches) = (frame.count(), vec![new_null_array(&kind.arrow(), 1)]);
        Self {
            frame,
            open: (0..rows as u32).collect(),
            branches,
            picks: vec![(0, 0); rows],
            bytes: 0,
        }
    }

    /// Gives `result` to the open rows for which `takes` is true.
    pub(super) fn fill(&mut self, takes: &BooleanArray, result: &Typed) -> Result<(), Invalid> {
        match self.close(takes) {
            places if places.is_empty() => Ok(()),
            places => self.put(&places, result.evaluate(&self.frame.only(&places)?)?),
        }
    }

    pub(super) fn finish(self) -> Result<ArrayRef, Invalid> {
        let branches: Vec<&dyn Array> = self.branches.iter().map(AsRef::as_ref).collect();
        Ok(interleave(&branches, &self.picks)?)
    }

    /// None if no row is open.
    fn evaluate_open(&self, typed: &Typed) -> Result<Option<ArrayRef>, Invalid> {
        (!self.open.is_empty()).then(|| typed.evaluate(&self.frame.only(&self.open)?)).transpose()
    }

    fn close(&mut self, takes: &BooleanArray) -> Vec<u32> {
        let mut takes = takes.iter();
        self.open.extract_if(.., |_| takes.next() == Some(Some(true))).collect()
    }

    fn put(&mut self, places: &[u32], values: ArrayRef) -> Result<(), Invalid> {
        for (index, place) in places.iter().enumerate() {
            self.picks[*place as usize] = (self.branches.len(), index);
        }
        self.bytes += ipc::column_bytes(&values);
        self.branches.push(values);
        self.frame.check_room(self.bytes)
    }
}
