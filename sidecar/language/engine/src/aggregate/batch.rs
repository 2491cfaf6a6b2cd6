//! Applies a batch of updates to the groups that it touches.

use std::collections::{HashMap, hash_map::Entry};

use arrow::{array::AsArray, datatypes::TimestampNanosecondType};
use bytes::Bytes;
use itertools::Itertools;
use runnel_accumulator::{Accumulator, Effect, Entries, Values};
use runnel_model::{ColumnType, Invalid, invalid, limits::TIME_YEARS};
use runnel_rows::{
    Changes,
    row_format::{self, Encoded},
    table_value::{Notes, TableValue},
};
use runnel_stateless::Refusal;

use super::{
    aggregation::Aggregation,
    group::{Group, Place},
    updates::{Update, Updates, remembered_key},
};
use crate::{context::OperatorContext, grid::Covering, record::advance_counter};

/// Counts the batches that may have begun a new incarnation of a group.
const INCARNATIONS: &[u8] = b"n";
/// The estimated size of an accumulator with its result, and of an entry without its group's key.
const ACCUMULATOR_BYTES: usize = 64;

/// Updates that have been matched with their groups. Nothing has been changed yet.
pub(super) struct Batch<'a> {
    aggregation: &'a Aggregation,
    updates: &'a Updates,
    /// Each measure's argument.
    values: Vec<Values>,
    /// The groups, in the order of their first rows.
    pub(super) groups: Vec<Group>,
    /// Pairs of an update and one of its groups, by their indices, in the order of the updates.
    pub(super) members: Vec<(u32, u32)>,
    /// The updates that could not reach one of their groups, and why.
    misses: Vec<Refusal>,
}

impl Aggregation {
    /// Applies `changes`, and returns the changes to the output. If the records would exceed
    /// `max_bytes`, it does nothing and returns `None`.
    ///
    /// The input had only its first `width` columns when it was written.
    pub(crate) fn update(
        &self,
        changes: &Changes,
        width: usize,
        max_bytes: usize,
        context: &mut OperatorContext<'_>,
    ) -> Result<Option<Changes>, Invalid> {
        let updates = self.updates(changes, &context.state)?;
        let Some(mut batch) = Batch::gather(self, &updates, max_bytes, context)? else {
            return Ok(None);
        };
        let incarnation = batch.start_groups(width, context)?;
        let applied = batch.apply(context)?;
        if changes.marks.is_some() {
            batch.remember(&applied, incarnation, context)?;
        }
        let Batch { groups, misses, .. } = batch;

        // A row that cannot be taken back is reported only if no new row stands for the change.
        let is_reported = |miss: &Refusal| {
            let Update { effect, change, .. } = updates.updates[miss.row as usize];
            matches!(effect, Effect::Add(_)) || changes.mark(change as usize).action.is_removal()
        };
        let misses = misses.into_iter().filter(is_reported);
        context.refusals.extend(
            misses.map(|miss| Refusal { row: updates.updates[miss.row as usize].change, ..miss }),
        );
        context.refusals.extend(updates.refusals);
        self.output(groups, context).map(Some)
    }
}

impl<'a> Batch<'a> {
    /// Finds the groups of each update. Returns `None` if their records would exceed `max_bytes`.
    pub(super) fn gather(
        aggregation: &'a Aggregation,
        updates: &'a Updates,
        max_bytes: usize,
        context: &OperatorContext<'_>,
    ) -> Result<Option<Self>, Invalid> {
        let rows = &updates.rows;
        let measures = aggregation.measures.iter().enumerate();
        let values = measures.map(|(index, measure)| {
            measure.values(rows.column(0), rows.column(aggregation.argument(index)))
        });
        let mut batch = Self {
            aggregation,
            updates,
            values: values.try_collect()?,
            groups: Vec::new(),
            members: Vec::with_capacity(rows.num_rows()),
            misses: Vec::new(),
        };
        Ok(batch.find_groups(max_bytes, context)?.then_some(batch))
    }

    fn find_groups(
        &mut self,
        max_bytes: usize,
        context: &OperatorContext<'_>,
    ) -> Result<bool, Invalid> {
        let Self { aggregation, updates: Updates { rows, updates, .. }, .. } = *self;
        let keys = row_format::encode_keys(aggregation.key_columns(rows), rows.num_rows())?;
        let times = rows.column(0).as_primitive::<TimestampNanosecondType>().values();
        let last_fired = context.state.last_fired()?.map(|(key, _)| key);
        let entries_per_row = self.entries_per_row();
        let text_bytes = self.text_bytes();

        // This map is only used for lookups, so its random order does not show.
        let mut numbers = HashMap::with_hasher(ahash::RandomState::new());
        let mut covering = Covering::default();
        let mut bytes = 0;
        for (row, (key, time)) in keys.iter().zip(times).enumerate() {
            if let Err(cause) = row_format::check_key(key) {
                self.misses.push(Refusal::failed(row, cause));
                continue;
            }
            let ends = match &aggregation.windows {
                None => &[0][..],
                Some(windows) if windows.grid.cover(*time, &mut covering) => &covering.ends[..],
                Some(_) => {
                    let cause = invalid!("the row's window is outside the years {TIME_YEARS}");
                    self.misses.push(Refusal::failed(row, cause));
                    continue;
                }
            };
            let mut lost = 0;
            for end in ends {
                let number = match numbers.entry((*end, key)) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => {
                        let found = aggregation.find(*end, key, last_fired.as_ref(), context)?;
                        *new.insert(found.map(|group| {
                            bytes += self.record_bytes(&group);
                            self.groups.push(group);
                            self.groups.len() as u32 - 1
                        }))
                    }
                };
                match number {
                    None => lost += 1,
                    Some(number) if updates[row].reaches(&self.groups[number as usize]) => {
                        self.members.push((row as u32, number));
                        bytes += entries_per_row * (key.len() + ACCUMULATOR_BYTES);
                        bytes += text_bytes.get(row).copied().unwrap_or_default();
                    }
                    Some(_) => {}
                }
                if bytes > max_bytes {
                    return Ok(false);
                }
            }
            if lost > 0 {
                self.misses.extend(self.late_miss(row, lost == ends.len()));
            }
        }
        Ok(true)
    }

    fn late_miss(&self, row: usize, has_lost_all: bool) -> Option<Refusal> {
        let cause = match (self.aggregation.late.drops, has_lost_all) {
            (true, true) => "its window has closed, and the definition has late = drop",
            (true, false) => return None,
            (false, true) => "its window can no longer be corrected",
            (false, false) => {
                "some of its windows can no longer be corrected; it counts in the rest"
            }
        };
        Some(Refusal::late(row, cause))
    }

    /// Prepares the groups for the rows that are about to be added, and returns the incarnation of
    /// those that are new.
    fn start_groups(
        &mut self,
        width: usize,
        context: &mut OperatorContext<'_>,
    ) -> Result<i64, Invalid> {
        let Self { aggregation, groups, .. } = self;
        if aggregation.windows.is_none() {
            let can_expire = u64::from(context.stored_table.can_expire());
            let counter = advance_counter(&mut context.state, INCARNATIONS, can_expire)?;
            let incarnation = (counter + can_expire).cast_signed();
            for group in groups.iter_mut().filter(|group| group.stored.is_none()) {
                group.state.incarnation = incarnation;
            }
            return Ok(incarnation);
        }
        for group in groups {
            context.expiry.observe(group.end);
            // Rows that were on their way when an aggregate was added lack its argument.
            for (index, accumulator) in group.state.accumulators.iter_mut().enumerate() {
                if aggregation.argument(index) >= width {
                    *accumulator = Accumulator::Missing;
                }
            }
        }
        Ok(0)
    }

    /// Applies each update to all of its groups, or to none. Returns those that were applied.
    pub(super) fn apply(&mut self, context: &mut OperatorContext<'_>) -> Result<Vec<u32>, Invalid> {
        let OperatorContext { state: buffer, now_nanos, tally, .. } = context;
        let now_nanos = *now_nanos;
        let measures = self.aggregation.measures.iter();
        let can_object = measures.positions(|measure| measure.can_object()).collect_vec();
        let has_entries = self.entries_per_row() > 0;
        let prefix = |group: &Group| if has_entries { group.entry_prefix() } else { Bytes::new() };
        let prefixes = self.groups.iter().map(prefix).collect_vec();
        let mut applied = Vec::with_capacity(self.members.len());
        let mut corrections = Vec::new();

        'updates: for members in self.members.chunk_by(|one, other| one.0 == other.0) {
            let row = members[0].0 as usize;
            let Update { effect, change, .. } = self.updates.updates[row];
            for &(_, number) in members {
                let accumulators = &self.groups[number as usize].state.accumulators;
                let group = &prefixes[number as usize];
                for &index in &can_object {
                    let entries = Entries { buffer, group, index: index as u16, now_nanos };
                    if let Some((reason, cause)) =
                        accumulators[index].objection(&self.values[index], row, effect, &entries)?
                    {
                        self.misses.push(Refusal { row: row as u32, reason, cause });
                        continue 'updates;
                    }
                }
            }
            for &(_, number) in members {
                let Group { state, place, is_changed, .. } = &mut self.groups[number as usize];
                let mut entries =
                    Entries { buffer, group: &prefixes[number as usize], index: 0, now_nanos };
                for (accumulator, values) in state.accumulators.iter_mut().zip(&self.values) {
                    accumulator.apply(values, row, effect, &mut entries)?;
                    entries.index += 1;
                }
                if effect.weight() != 0 {
                    *is_changed = true;
                    if *place != Place::Timer && self.aggregation.windows.is_some() {
                        corrections.push(change);
                    }
                }
            }
            applied.push(row as u32);
        }

        for (Group { state, .. }, group) in self.groups.iter_mut().zip(&prefixes) {
            for (index, accumulator) in (0..).zip(&mut state.accumulators) {
                accumulator.refresh(&Entries { buffer, group, index, now_nanos })?;
            }
        }
        corrections.sort();
        tally.corrected_rows += corrections.into_iter().dedup().count() as u64;
        Ok(applied)
    }

    /// Forgets the rows that were taken back, and remembers the `applied` ones that may be.
    fn remember(
        &self,
        applied: &[u32],
        incarnation: i64,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Invalid> {
        let Updates { rows, updates, .. } = self.updates;
        for update in updates {
            if let Effect::Remove(id) = update.effect {
                context.state.remove(remembered_key(id));
            }
        }
        let encoded = Encoded::of(rows.columns(), rows.num_rows())?;
        for row in applied.iter().map(|row| *row as usize) {
            if let Effect::Add(Some(id)) = updates[row].effect {
                let value = TableValue {
                    written_nanos: context.now_nanos,
                    columns: rows.num_columns(),
                    row: encoded.row(row),
                    notes: Notes {
                        rank: (incarnation > 0).then_some(incarnation),
                        ..Notes::default()
                    },
                    ..TableValue::default()
                };
                context.state.put(remembered_key(id), value.encode());
            }
        }
        Ok(())
    }

    /// How many entries a row may write in each of its groups.
    fn entries_per_row(&self) -> usize {
        let has_ids = self.updates.updates.iter().any(|update| update.effect != Effect::Add(None));
        let measures = self.aggregation.measures.iter();
        measures.filter(|measure| measure.grows() || (has_ids && measure.is_extreme())).count()
    }

    /// For each row, the text that it could add to a record, which holds it in its row and its state.
    /// It is empty if no argument is text.
    fn text_bytes(&self) -> Vec<usize> {
        let mut bytes = Vec::new();
        for (measure, values) in self.aggregation.measures.iter().zip(&self.values) {
            if matches!(measure.result, ColumnType::String | ColumnType::Blob) {
                bytes.resize(self.updates.updates.len(), 0);
                (0..).zip(&mut bytes).for_each(|(row, bytes)| *bytes += 2 * values.bytes(row));
            }
        }
        bytes
    }

    fn record_bytes(&self, Group { key, stored, .. }: &Group) -> usize {
        let new_bytes = key.len() + ACCUMULATOR_BYTES * self.values.len();
        key.len() + stored.as_ref().map_or(new_bytes, Bytes::len)
    }
}

impl Update {
    /// A row that was in a group which has since expired is not in its successor.
    fn reaches(&self, group: &Group) -> bool {
        matches!(self.effect, Effect::Add(_))
            || (group.stored.is_some() && group.state.incarnation <= self.incarnation)
    }
}
