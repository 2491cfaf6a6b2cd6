//! Writes groups' records, and makes the output rows of those that are not open windows.

use arrow::array::RecordBatch;
use bytes::Bytes;
use itertools::Itertools;
use runnel_model::Invalid;
use runnel_rows::{
    Action, Changes, Mark, RowId,
    row_format::{self, Encoded, sortable},
    state::{self, keys_under},
    table_value::{Notes, TableValue},
    timestamps,
};

use super::{
    aggregation::{Aggregation, Storage},
    group::{CLOSED_PREFIX, Group, Place, closed_end},
};
use crate::context::OperatorContext;

impl Aggregation {
    /// Closes the windows that end at or before the horizon. Returns their rows, oldest first, and
    /// whether all of them fitted in this run.
    pub(crate) fn close(
        &self,
        context: &mut OperatorContext<'_>,
    ) -> Result<(Changes, bool), Invalid> {
        let place = if self.storage == Storage::EveryGroup { Place::Table } else { Place::Private };
        let mut groups = Vec::new();
        let is_all = context.state.fire_timers(context.horizon, |_, timer| {
            let bytes = 2 * timer.value.len() + timer.rest.len();
            groups.push(self.load(timer.nanos + 1, timer.rest, place, Some(timer.value))?);
            Ok(bytes)
        })?;
        groups.iter().for_each(|group| context.expiry.observe(group.end));
        Ok((self.publish(groups, context)?, is_all))
    }

    /// Stores the groups that have changed, and returns the changes to the output.
    pub(super) fn output(
        &self,
        groups: Vec<Group>,
        context: &mut OperatorContext<'_>,
    ) -> Result<Changes, Invalid> {
        let mut shown = Vec::new();
        for group in groups.into_iter().filter(|group| group.is_changed) {
            match group.place {
                Place::Timer => self.store_privately(&group, &group.state.encode()?, context),
                _ => shown.push(group),
            }
        }
        self.publish(shown, context)
    }

    /// Stores a group whose result is as it was. Its retention does not start again.
    pub(super) fn store_state(
        &self,
        group: &Group,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Invalid> {
        let state = &group.state.encode()?;
        if matches!(group.place, Place::Timer | Place::Private) {
            self.store_privately(group, state, context);
        }
        let key = self.table_key(group.end, &group.key);
        if group.place != Place::Timer
            && self.storage != Storage::NoTable
            && let Some(stored) = context.table.get(&key)?
        {
            let value = TableValue::parse(&stored)?;
            if group.place == Place::Table || value.notes.rank == Some(group.end) {
                context.table.put(key, TableValue { state, ..value }.encode());
            }
        }
        Ok(())
    }

    /// Stores the groups with their rows, or deletes those that have lost their last input row.
    fn publish(
        &self,
        groups: Vec<Group>,
        context: &mut OperatorContext<'_>,
    ) -> Result<Changes, Invalid> {
        if groups.is_empty() {
            return Ok(Changes::empty(&self.schema));
        }
        // A deletion repeats the row as it was.
        let emptied = groups.iter().filter(|group| !group.has_rows());
        let before: Vec<Group> = emptied
            .map(|group| self.load(group.end, group.key.clone(), group.place, group.stored.clone()))
            .try_collect()?;
        let mut before = before.iter();
        let shown = groups.iter().filter_map(|group| match group.has_rows() {
            true => Some(group),
            false => before.next(),
        });
        let rows = self.rows(&shown.collect_vec())?;

        let has_table = self.storage != Storage::NoTable;
        let encoded = Encoded::of(if has_table { rows.columns() } else { &[] }, groups.len())?;
        let mut marks = Vec::new();
        let mut vacated = Vec::new();
        for (group, row) in groups.iter().zip(encoded.iter()) {
            let action = match group.place {
                _ if !group.has_rows() => Action::Delete,
                Place::Copy if group.stored.is_some() => Action::Amend,
                _ => Action::Put,
            };
            marks.push(Mark { id: self.id(group), action });
            let state = group.state.encode()?;
            if group.place == Place::Private && !self.late.drops {
                self.store_privately(group, &state, context);
            }
            if has_table && self.store_in_table(group, row, &state, context)? {
                vacated.push(group.key.clone());
            }
        }
        let changes = Changes::marked(rows, marks);
        if vacated.is_empty() || self.storage != Storage::NewestWindow {
            return Ok(changes);
        }
        let successors = self.newest_windows(vacated, context)?;
        Changes::concat(&self.schema, &[changes, self.publish(successors, context)?])
    }

    /// The id of a group's row, unless that is the id of its key in the table.
    fn id(&self, Group { end, key, state, .. }: &Group) -> Option<RowId> {
        let is_implied = self.storage == Storage::EveryGroup && state.incarnation == 0;
        (!is_implied).then(|| RowId::of(&[&sortable(*end), &sortable(state.incarnation), key]))
    }

    fn store_privately(&self, group: &Group, state: &[u8], context: &mut OperatorContext<'_>) {
        let key = self.private_key(group);
        match group.has_rows() {
            true => context.state.put(key, TableValue { state, ..TableValue::default() }.encode()),
            false => context.state.remove(key),
        }
    }

    /// Writes a group's row, unless the table has a newer window of its key. Returns whether it
    /// removed the row instead.
    fn store_in_table(
        &self,
        group: &Group,
        row: &[u8],
        state: &[u8],
        context: &mut OperatorContext<'_>,
    ) -> Result<bool, Invalid> {
        let key = self.table_key(group.end, &group.key);
        let rank = (self.storage == Storage::NewestWindow).then_some(group.end);
        // A window that has only now closed is the newest, so the table need not be read for it.
        if rank.is_some()
            && group.is_changed
            && let Some(stored) = context.table.get(&key)?
            && TableValue::parse(&stored)?.notes.rank > rank
        {
            return Ok(false);
        }
        if !group.has_rows() {
            context.table.remove(key);
            return Ok(true);
        }
        let notes = Notes { id: self.id(group), source: None, rank };
        let value = TableValue { notes, state, ..context.layout.value(row, context.now_nanos) };
        context.table.put(key, value.encode());
        Ok(false)
    }

    /// The newest closed window of each of these keys, whose row in the table has just been removed.
    fn newest_windows(
        &self,
        keys: Vec<Bytes>,
        context: &OperatorContext<'_>,
    ) -> Result<Vec<Group>, Invalid> {
        let mut groups = Vec::new();
        for key in keys.into_iter().unique() {
            let mut windows = context.state.scan(keys_under(&state::key(CLOSED_PREFIX, &[&key])));
            if let Some((record_key, value)) = windows.next().transpose()? {
                let group =
                    self.load(closed_end(&record_key)?, key, Place::Private, Some(value))?;
                groups.push(Group { is_changed: true, ..group });
            }
        }
        Ok(groups)
    }

    fn rows(&self, groups: &[&Group]) -> Result<RecordBatch, Invalid> {
        let mut results = self.measures.iter().enumerate().map(|(index, measure)| {
            measure.results(groups.iter().map(|group| &group.state.accumulators[index]))
        });
        let mut columns = Vec::from_iter(results.next().transpose()?);
        if let Some(windows) = self.windows.as_ref().filter(|windows| windows.has_columns) {
            columns.push(timestamps(groups.iter().map(|group| windows.grid.start(group.end))));
            columns.push(timestamps(groups.iter().map(|group| group.end)));
        }
        let keys = groups.iter().map(|group| &group.key).collect_vec();
        columns.extend(row_format::decode(self.input.kinds().skip(1).take(self.key.len()), &keys)?);
        for result in results {
            columns.push(result?);
        }
        Ok(RecordBatch::try_new(self.schema.arrow().clone(), columns)?)
    }
}
