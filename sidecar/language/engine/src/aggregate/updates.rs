//! Turns changes into rows to add and rows to take back.

use std::collections::HashSet;

use arrow::{array::RecordBatch, compute::concat_batches};
use bytes::Bytes;
use runnel_accumulator::Effect;
use runnel_model::Invalid;
use runnel_rows::{
    Action, Changes, RowId,
    state::{self, StateBuffer},
    table_value::{TableValue, decode_rows},
};
use runnel_stateless::Refusal;

use super::aggregation::Aggregation;

/// Begins the key of an input row that may be taken back. The row's id follows.
pub(super) const REMEMBERED_PREFIX: u8 = b'i';

/// Rows of the aggregation's input, and what each does.
pub(super) struct Updates {
    pub(super) rows: RecordBatch,
    pub(super) updates: Vec<Update>,
    pub(super) refusals: Vec<Refusal>,
}

#[derive(Clone, Copy)]
pub(super) struct Update {
    pub(super) effect: Effect,
    /// The index of the change that this is part of.
    pub(super) change: u32,
    /// For a remembered row: the greatest incarnation that any group had when the row was added.
    pub(super) incarnation: i64,
}

impl Aggregation {
    /// Returns the remembered rows that `changes` take back, followed by the rows that they add.
    pub(super) fn updates(
        &self,
        changes: &Changes,
        state: &StateBuffer<'_>,
    ) -> Result<Updates, Invalid> {
        let add = |change, id| Update { effect: Effect::Add(id), change, incarnation: i64::MAX };
        let mut refusals = Vec::new();
        let Some(marks) = &changes.marks else {
            let updates = (0..changes.count() as u32).map(|change| add(change, None)).collect();
            return Ok(Updates { rows: changes.rows.batch.clone(), updates, refusals });
        };

        // Only the last change to each id matters.
        let mut seen = HashSet::with_hasher(ahash::RandomState::new());
        let is_last = |change: &usize| marks[*change].id.is_none_or(|id| seen.insert(id));
        let last_first: Vec<usize> = (0..marks.len()).rev().filter(is_last).collect();

        let mut remembered = Vec::new();
        let mut updates = Vec::new();
        let mut added = Vec::new();
        for change in last_first.into_iter().rev() {
            let mark = marks[change];
            if let Some(id) = mark.id
                && let Some(value) = state.get(&remembered_key(id))?
            {
                updates.push(Update::of_remembered(Effect::Remove(id), change as u32, &value)?);
                remembered.push(value);
            } else if mark.action == Action::Amend {
                refusals.push(Refusal::late(change, "the row that it replaces has been forgotten"));
                continue;
            }
            if !mark.action.is_removal() {
                added.push(change as u32);
            }
        }
        updates.extend(added.iter().map(|change| add(*change, marks[*change as usize].id)));
        let rows = [decode_rows(&self.input, &[], &remembered)?, changes.rows.take(&added)?.batch];
        Ok(Updates { rows: concat_batches(self.input.arrow(), &rows)?, updates, refusals })
    }
}

impl Update {
    pub(super) fn of_remembered(
        effect: Effect,
        change: u32,
        value: &[u8],
    ) -> Result<Self, Invalid> {
        let incarnation = TableValue::parse(value)?.notes.rank.unwrap_or_default();
        Ok(Self { effect, change, incarnation })
    }
}

pub(super) fn remembered_key(id: RowId) -> Bytes {
    state::key(REMEMBERED_PREFIX, &[id.as_bytes()])
}
