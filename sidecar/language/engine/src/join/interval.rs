//! The interval join, of a stream with a stream.
//!
//! A row is matched with the other side's buffered rows as it comes, so a pair is output by whichever
//! of its rows is the later to arrive. The watermark decides only when an outer join stops waiting
//! for a match. Rows stay buffered for `correct_for` after that.

use std::time::Duration;

use arrow::{
    array::{Array, RecordBatch},
    compute::kernels::{cmp, zip::zip},
};
use bytes::Bytes;
use runnel_model::{Invalid, Schema, invalid, limits};
use runnel_rows::{Action, Changes, Mark, Mutability, RowId, row_format};
use runnel_stateless::{RUN_BYTES, Refusal};
use runnel_syntax::Side;

use super::{
    buffered::{Buffered, ID_PREFIX, ROW_PREFIX, Status, id_key, row_key, time_of},
    key::join_keys,
};
use crate::{context::OperatorContext, expiry::LateRule, record::advance_counter};

/// Holds the number of rows so far, from which rows get their sequence.
const COUNT: &[u8] = b"n";
/// The index of `l_event_time`. It is null in the right side's rows, which tells the sides apart.
const LEFT_TIME: usize = 1;

#[derive(Debug, Clone)]
pub(crate) struct IntervalJoin {
    pub(super) schema: Schema,
    /// The indices of the key's columns.
    pub(super) key: Vec<usize>,
    /// The index of `r_event_time`, the first of the right side's columns.
    pub(super) right_start: usize,
    /// The greatest difference between the event times of matching rows, in nanoseconds.
    pub(crate) within: i64,
    pub(crate) outer: Option<Side>,
    pub(crate) late: LateRule,
}

/// The output so far. Each row is the left columns of one input row and the right columns of another.
/// A padded row takes both from the same.
#[derive(Default)]
struct Output {
    sides: [Vec<Bytes>; 2],
    marks: Vec<Mark>,
    bytes: usize,
}

impl IntervalJoin {
    /// How the output's rows can change, if the input's can as in `reads`.
    pub(crate) fn mutability(&self, reads: &Mutability) -> Mutability {
        let has_ids = reads.has_ids || (self.outer.is_some() && !self.late.drops);
        let open_for = Duration::from_nanos(self.within.cast_unsigned()) * 2;
        let settles_after = has_ids.then(|| (open_for + self.late.longest).min(limits::DURATION));
        Mutability { has_ids, deletes: has_ids, settles_after, ..Mutability::default() }
    }

    /// Joins as many of the first rows of `input` as fit in the run, and sets `taken` to their
    /// number.
    pub(crate) fn join(
        &self,
        input: &Changes,
        context: &mut OperatorContext<'_>,
        taken: &mut usize,
    ) -> Result<Changes, Invalid> {
        let batch = &input.rows.batch;
        let first_sequence = advance_counter(&mut context.state, COUNT, 0)?;
        let rows = join_keys(batch, &self.key)?
            .into_iter()
            .zip(row_format::encode(batch.columns(), input.count())?);
        let mut output = Output::default();
        *taken = 0;
        for (index, ((key, row), &time)) in rows.zip(input.rows.times()).enumerate() {
            if index > 0 && output.bytes + context.state.bytes >= RUN_BYTES {
                break;
            }
            *taken += 1;
            let Mark { id, action } = input.mark(index);
            let is_taken_back =
                id.map_or(Ok(false), |id| self.take_back(id, &mut output, context))?;
            if action.is_removal() {
                continue;
            }
            let key = key.unwrap_or_default();
            if let Some(cause) = self.too_late(time, action, is_taken_back, context) {
                context.refusals.push(Refusal::late(index, cause));
            } else if let Err(cause) = row_format::check_key(&key) {
                context.refusals.push(Refusal::failed(index, cause));
            } else {
                let is_left = batch.column(LEFT_TIME).is_valid(index);
                let side = if is_left { Side::Left } else { Side::Right };
                let record_key = row_key(side, &key, time, first_sequence + index as u64);
                let status = Status::Matched;
                let row = Buffered { record_key, time, status, can_change: id.is_some(), row };
                match self.matches(&row, context)? {
                    Some(matches) => self.add(row, id, matches, &mut output, context),
                    None => context.refusals.push(Refusal::failed(index, too_many_matches())),
                }
            }
        }
        advance_counter(&mut context.state, COUNT, *taken as u64)?;
        self.finish(output)
    }

    /// Outputs the rows before the horizon that are still without a match. Also returns whether all
    /// of them fitted in this run.
    pub(crate) fn close(
        &self,
        context: &mut OperatorContext<'_>,
    ) -> Result<(Changes, bool), Invalid> {
        let mut output = Output::default();
        let is_all = context.state.fire_timers(context.horizon, |state, timer| {
            let earlier_bytes = output.bytes;
            if self.outer.is_some()
                && let Some(row) = Buffered::get(timer.value.clone(), state)?
                && row.status == Status::Waiting
            {
                self.push_padded(&row, Action::Put, &mut output);
                Buffered { status: Status::Padded, ..row }.put(state);
            }
            if self.late.drops {
                state.remove(timer.value);
            }
            Ok(output.bytes - earlier_bytes)
        })?;
        Ok((self.finish(output)?, is_all))
    }

    /// Removes some of the rows that have expired.
    pub(crate) fn sweep(&self, context: &mut OperatorContext<'_>) -> Result<(), Invalid> {
        for prefix in [ROW_PREFIX, ID_PREFIX] {
            for (key, value) in
                context.state.sweep(prefix, self.late.lifetime_nanos, context.now_nanos)?
            {
                let row_key = if prefix == ROW_PREFIX { &key } else { &value };
                if time_of(row_key)? < context.expiry.expired.min(context.closed) {
                    context.state.remove(key);
                }
            }
        }
        Ok(())
    }

    fn too_late(
        &self,
        time: i64,
        action: Action,
        is_taken_back: bool,
        context: &OperatorContext<'_>,
    ) -> Option<&'static str> {
        if self.late.drops {
            (time < context.horizon)
                .then_some("the watermark has passed it, and the join has late = drop")
        } else if time.saturating_sub(self.within) < context.expiry.expired {
            Some("the rows that it could match are older than correct_for")
        } else {
            (action == Action::Amend && !is_taken_back)
                .then_some("the row that it replaces has been forgotten")
        }
    }

    /// The buffered rows that match `row`, or `None` if they are too large to output.
    fn matches(
        &self,
        row: &Buffered,
        context: &OperatorContext<'_>,
    ) -> Result<Option<Vec<Buffered>>, Invalid> {
        let mut matches = Vec::new();
        let mut bytes = 0;
        for record in row.matches(self.within).into_iter().flat_map(|keys| context.state.scan(keys))
        {
            let other = Buffered::parse(record?)?;
            bytes += row.row.len() + other.row.len();
            if bytes > limits::ROW_EFFECT_BYTES {
                return Ok(None);
            }
            matches.push(other);
        }
        Ok(Some(matches))
    }

    fn add(
        &self,
        row: Buffered,
        id: Option<RowId>,
        matches: Vec<Buffered>,
        output: &mut Output,
        context: &mut OperatorContext<'_>,
    ) {
        context.tally.corrected_rows += u64::from(row.time < context.horizon);
        let lacks_match = matches.is_empty() && self.outer == Some(row.side());
        if row.key().is_empty() && !lacks_match {
            return;
        }
        for other in matches {
            if other.status == Status::Padded {
                self.push_padded(&other, Action::Delete, output);
            }
            output.push_pair(&row, &other, Action::Put);
            if other.status != Status::Matched {
                Buffered { status: Status::Matched, ..other }.put(&mut context.state);
            }
        }
        context.expiry.observe(row.time.saturating_add(1));
        if let Some(id) = id {
            context.state.put(id_key(id), row.record_key.clone());
        }
        if lacks_match {
            return self.wait_or_pad(row, output, context);
        }
        if self.late.drops {
            row.set_timer(&mut context.state);
        }
        row.put(&mut context.state);
    }

    /// Takes back the row with this id, and all that was output for it. Returns false if the row is
    /// unknown, or too old for that.
    fn take_back(
        &self,
        id: RowId,
        output: &mut Output,
        context: &mut OperatorContext<'_>,
    ) -> Result<bool, Invalid> {
        let Some(record_key) = context.state.get(&id_key(id))? else { return Ok(false) };
        context.state.remove(id_key(id));
        // Its matches must still be there, and in an outer join their other matches too.
        let reach = self.within.saturating_mul(if self.outer.is_some() { 2 } else { 1 });
        let is_whole = |row: &Buffered| row.time.saturating_sub(reach) >= context.expiry.expired;
        let Some(row) = Buffered::get(record_key, &context.state)?.filter(is_whole) else {
            return Ok(false);
        };
        let Some(matches) = self.matches(&row, context)? else { return Ok(false) };
        context.state.remove(row.record_key.clone());
        if row.status == Status::Padded {
            self.push_padded(&row, Action::Delete, output);
        }
        for other in matches {
            output.push_pair(&row, &other, Action::Delete);
            let has_match = |keys| context.state.scan(keys).next().is_some();
            if self.outer == Some(other.side())
                && !other.matches(self.within).is_some_and(has_match)
            {
                self.wait_or_pad(other, output, context);
            }
        }
        Ok(true)
    }

    /// Stores a row of the outer side that has no match.
    fn wait_or_pad(
        &self,
        mut row: Buffered,
        output: &mut Output,
        context: &mut OperatorContext<'_>,
    ) {
        if row.time < context.horizon {
            row.status = Status::Padded;
            self.push_padded(&row, Action::Put, output);
        } else {
            row.status = Status::Waiting;
            row.set_timer(&mut context.state);
        }
        row.put(&mut context.state);
    }

    fn push_padded(&self, row: &Buffered, action: Action, output: &mut Output) {
        let id = (!self.late.drops || row.can_change).then(|| RowId::of(&[row.sequence()]));
        output.push([row, row], Mark { id, action });
    }

    /// Merges the two sides of each output row. It gets the later of their event times.
    fn finish(
        &self,
        Output { sides: [left, right], marks, .. }: Output,
    ) -> Result<Changes, Invalid> {
        let mut columns = row_format::decode(self.schema.kinds(), &left)?;
        let right = row_format::decode(self.schema.kinds(), &right)?;
        columns[0] = zip(&cmp::lt(&columns[0], &right[0])?, &right[0], &columns[0])?;
        columns[self.right_start..].clone_from_slice(&right[self.right_start..]);
        Ok(Changes::marked(RecordBatch::try_new(self.schema.arrow().clone(), columns)?, marks))
    }
}

impl Output {
    fn push_pair(&mut self, one: &Buffered, other: &Buffered, action: Action) {
        let [left, right] = if one.side() == Side::Left { [one, other] } else { [other, one] };
        let can_change = left.can_change || right.can_change;
        let id = can_change.then(|| RowId::of(&[left.sequence(), right.sequence()]));
        self.push([left, right], Mark { id, action });
    }

    fn push(&mut self, rows: [&Buffered; 2], mark: Mark) {
        for (side, buffered) in self.sides.iter_mut().zip(rows) {
            self.bytes += buffered.row.len();
            side.push(buffered.row.clone());
        }
        self.marks.push(mark);
    }
}

fn too_many_matches() -> Invalid {
    let limit = limits::size(limits::ROW_EFFECT_BYTES);
    invalid!("the row's matches come to more than the limit of {limit}")
}
