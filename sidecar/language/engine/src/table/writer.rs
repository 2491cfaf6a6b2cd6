//! Applies changes to a table, and makes the table's own changes of them.

use std::{collections::HashMap, time::Duration};

use arrow::array::{Array, AsArray, RecordBatch};
use bytes::Bytes;
use runnel_model::{Invalid, Name, time};
use runnel_rows::{
    Action, Changes, Implied, Mark, Mutability, RowId, Rows,
    row_format::{self, Encoded, sortable},
    state,
    table_value::{Notes, TableValue},
};
use runnel_stateless::Refusal;

use super::{candidates, versions::Versions};
use crate::{
    context::OperatorContext,
    record::{encode_dated, get_dated},
};

/// With `keep = newest`: begins the key of a record that says when a key was deleted, so that an
/// older row does not bring it back.
const DELETION_PREFIX: u8 = b'x';
const DELETION_LIFETIME: Duration = Duration::from_hours(7 * 24);

/// A type-checked `store table`.
#[derive(Debug, Clone)]
pub(crate) struct TableWriter {
    pub(crate) key: Vec<Name>,
    pub(crate) keeps_newest: bool,
    pub(crate) merges: bool,
    /// Whether the input has one more column than the table, which is the value of `delete_when`.
    pub(crate) has_delete_column: bool,
    pub(crate) retention: Option<Duration>,
    pub(crate) reads: Mutability,
}

/// One key, while a batch works on it.
struct Slot {
    key: Bytes,
    row: Option<Current>,
    /// The id of the key's row, unless that is the id of the key.
    id: Option<RowId>,
    is_changed: bool,
}

/// A key's row.
#[derive(Clone)]
struct Current {
    /// Its index among the batch's [`Versions`], if it has one yet.
    version: Option<u32>,
    /// Its value, unless it is a row of the input.
    stored: Option<Bytes>,
    /// Its event time, or its arrival if that is earlier.
    rank: i64,
    source: Option<RowId>,
}

/// The work on one batch.
struct Writing<'a, 'b> {
    writer: &'a TableWriter,
    context: &'a mut OperatorContext<'b>,
    /// The input's rows in the row format, if any of them has an id.
    encoded: Option<Encoded>,
    /// Whether anything depends on the rows that are replaced.
    reads_table: bool,
    slots: Vec<Slot>,
    versions: Versions<'a>,
    /// The changes to the table, each as one of the `versions`.
    output: (Vec<u32>, Vec<Mark>),
}

impl TableWriter {
    /// How the table's rows can change.
    pub(crate) fn mutability(&self) -> Mutability {
        let Mutability { has_ids, deletes, has_tombstones, .. } = self.reads;
        Mutability {
            has_ids: true,
            has_versions: true,
            deletes: has_ids || deletes || has_tombstones || self.has_delete_column,
            implied: Implied::IdOfKey,
            key: self.key.clone(),
            settles_after: self.retention,
            ..Mutability::default()
        }
    }

    /// Applies `input` in order, and returns every change that it made to the table.
    pub(crate) fn write(
        &self,
        input: &Changes,
        context: &mut OperatorContext<'_>,
    ) -> Result<Changes, Invalid> {
        let schema = &context.layout.schema;
        let (columns, delete_when) = input.rows.batch.columns().split_at(schema.columns().len());
        let batch = &RecordBatch::try_new(schema.arrow().clone(), columns.to_vec())?;
        let delete_when = delete_when.first().map(|column| column.as_boolean());
        let keys = row_format::keys(batch, &self.key)?;
        let has_ids = input.marks.iter().flatten().any(|mark| mark.id.is_some());
        let mut writing = Writing {
            writer: self,
            encoded: has_ids.then(|| Encoded::of(columns, input.count())).transpose()?,
            reads_table: self.keeps_newest
                || self.merges
                || input.marks.is_some()
                || delete_when.is_some_and(|deletes| deletes.true_count() > 0)
                || context.stored_table.can_expire(),
            context,
            slots: Vec::new(),
            versions: Versions::new(batch),
            output: (Vec::with_capacity(input.count()), Vec::with_capacity(input.count())),
        };

        // This map is only used for lookups, so its random order does not show.
        let mut numbers: HashMap<Vec<u8>, usize, ahash::RandomState> = HashMap::default();
        let mut slot_of = |writing: &mut Writing<'_, '_>, key: &[u8]| match numbers.get(key) {
            Some(number) => Ok(*number),
            None => writing.load(key).inspect(|number| _ = numbers.insert(key.to_vec(), *number)),
        };
        for (row, (key, &time)) in keys.iter().zip(input.rows.times()).enumerate() {
            let Mark { id, action } = input.mark(row);
            let earlier_key = id.map(|id| candidates::remove(id, &mut writing.context.state));
            let earlier = earlier_key.transpose()?.flatten().map(|key| slot_of(&mut writing, &key));
            let earlier = earlier.transpose()?;
            let rank = time.min(input.arrival(row, writing.context.now_nanos));
            let is_deletion = matches!(action, Action::Delete | Action::Tombstone)
                || delete_when.is_some_and(|deletes| deletes.is_valid(row) && deletes.value(row));
            match (action, row_format::check_key(key)) {
                (Action::Withdraw, _) | (Action::Delete, Err(_)) => {}
                (Action::Delete, _) if id.is_some() => {
                    if earlier.is_none() {
                        let slot = slot_of(&mut writing, key)?;
                        writing.delete_if_equal(slot, row)?;
                    }
                }
                (_, Err(cause)) => writing.context.refusals.push(Refusal::failed(row, cause)),
                _ => {
                    let slot = slot_of(&mut writing, key)?;
                    match is_deletion {
                        true => writing.delete(slot, rank)?,
                        false => writing.put(slot, row, rank, id)?,
                    }
                }
            }
            if let Some((slot, id)) = earlier.zip(id) {
                writing.replace_if_taken_back(slot, id, row)?;
            }
        }
        writing.finish()
    }

    pub(crate) fn sweep(&self, context: &mut OperatorContext<'_>) -> Result<(), Invalid> {
        let retention = self.retention.filter(|_| self.reads.has_ids).map(time::nanos);
        if let Some(lifetime) = self.reads.id_lifetime_nanos().into_iter().chain(retention).min() {
            candidates::sweep(lifetime, context)?;
        }
        if self.keeps_newest {
            let OperatorContext { state, now_nanos, reached_nanos, .. } = context;
            let lifetime = time::nanos(DELETION_LIFETIME);
            state.remove_old(DELETION_PREFIX, lifetime, *now_nanos, *reached_nanos)?;
        }
        Ok(())
    }
}

impl Writing<'_, '_> {
    /// Adds a slot for `key`, and returns its index.
    fn load(&mut self, key: &[u8]) -> Result<usize, Invalid> {
        let stored = if self.reads_table { self.context.table.get(key)? } else { None };
        let id = match &stored {
            Some(stored) => TableValue::parse(stored)?.notes.id,
            // Expiry takes nothing back, so a key that is written again is another row.
            None => (self.context.stored_table.can_expire())
                .then(|| RowId::of(&[&sortable(self.context.now_nanos), key])),
        };
        let row = stored.map(Current::of_stored).transpose()?;
        self.slots.push(Slot { key: Bytes::copy_from_slice(key), row, id, is_changed: false });
        Ok(self.slots.len() - 1)
    }

    fn put(
        &mut self,
        slot: usize,
        row: usize,
        rank: i64,
        source: Option<RowId>,
    ) -> Result<(), Invalid> {
        let new = Current { version: Some(row as u32), stored: None, rank, source };
        if source.is_some() {
            // A row without an id needs to be a candidate only once one with an id may cover it.
            if let Some(covered) = self.slots[slot].row.clone().filter(|row| row.source.is_none()) {
                self.add_candidate(slot, &covered)?;
            }
            self.add_candidate(slot, &new)?;
        }
        if self.is_stale(slot, rank, source)? {
            return Ok(());
        }
        if self.writer.merges
            && let Some(earlier) = self.version(slot)
        {
            self.versions.merge(row as u32, earlier);
        }
        self.set(slot, Some(new));
        Ok(())
    }

    fn delete(&mut self, slot: usize, rank: i64) -> Result<(), Invalid> {
        if self.is_stale(slot, rank, None)? {
            return Ok(());
        }
        if self.writer.keeps_newest {
            let record = encode_dated(&rank, self.context.now_nanos)?;
            self.context.state.put(deletion_key(&self.slots[slot].key), record);
        }
        self.set(slot, None);
        Ok(())
    }

    /// Deletes a row that the table got before it began to keep ids.
    fn delete_if_equal(&mut self, slot: usize, row: usize) -> Result<(), Invalid> {
        if let Some(Current { stored: Some(stored), source: None, .. }) = &self.slots[slot].row
            && let Some(encoded) = &self.encoded
            && TableValue::parse(stored)?.row == encoded.row(row)
        {
            self.set(slot, None);
        }
        Ok(())
    }

    /// Lets the best candidate take over, if the key shows a version of `id` that the input's `row`
    /// has replaced. That row itself may not be the best, if its time has gone back.
    fn replace_if_taken_back(&mut self, slot: usize, id: RowId, row: usize) -> Result<(), Invalid> {
        let Slot { key, row: current, .. } = &self.slots[slot];
        let is_outdated =
            |current: &Current| current.source == Some(id) && current.version != Some(row as u32);
        if current.as_ref().is_some_and(is_outdated) {
            let best = candidates::best(key, &self.context.state)?;
            self.set(slot, best.map(Current::of_stored).transpose()?);
        }
        Ok(())
    }

    /// Whether `keep = newest` passes over a row of this rank, which it then counts.
    fn is_stale(&mut self, slot: usize, rank: i64, source: Option<RowId>) -> Result<bool, Invalid> {
        if !self.writer.keeps_newest {
            return Ok(false);
        }
        let Slot { key, row, .. } = &self.slots[slot];
        let newest = match row {
            Some(current) => Some(current.rank),
            None => get_dated(&self.context.state, &deletion_key(key))?,
        };
        let is_stale = Some(rank) < newest;
        let is_own_version =
            source.is_some() && row.as_ref().is_some_and(|row| row.source == source);
        self.context.tally.stale_rows += u64::from(is_stale && !is_own_version);
        Ok(is_stale)
    }

    fn add_candidate(&mut self, slot: usize, row: &Current) -> Result<(), Invalid> {
        let OperatorContext { layout, state, now_nanos, .. } = self.context;
        let value = match (&row.stored, &self.encoded, row.version) {
            (Some(stored), ..) => TableValue::parse(stored)?,
            (None, Some(encoded), Some(index)) => {
                layout.value(encoded.row(index as usize), *now_nanos)
            }
            _ => return Ok(()),
        };
        let notes = Notes { id: None, source: row.source, rank: Some(row.rank) };
        let rank = if self.writer.keeps_newest { row.rank } else { 0 };
        let value = TableValue { written_nanos: *now_nanos, notes, ..value };
        candidates::add(&self.slots[slot].key, rank, value, state)
    }

    /// Makes `row` the key's row, or deletes the key, and outputs that change.
    #[inline]
    fn set(&mut self, slot: usize, row: Option<Current>) {
        let (version, action) = match row {
            Some(_) => {
                self.slots[slot].row = row;
                (self.version(slot), Action::Put)
            }
            None => {
                let deleted = self.version(slot);
                self.slots[slot].row = None;
                (deleted, Action::Delete)
            }
        };
        let Slot { id, is_changed, .. } = &mut self.slots[slot];
        if let Some(version) = version {
            *is_changed = true;
            self.output.extend([(version, Mark { id: *id, action })]);
        }
    }

    /// The index of the key's row among the versions.
    #[inline]
    fn version(&mut self, slot: usize) -> Option<u32> {
        let current = self.slots[slot].row.as_mut()?;
        if current.version.is_none() {
            current.version = current.stored.clone().map(|stored| self.versions.add(stored));
        }
        current.version
    }

    fn finish(self) -> Result<Changes, Invalid> {
        let Self { context, slots, versions, output: (changed, marks), writer, .. } = self;
        let versions = Changes::from(versions.finish(context.layout)?);
        let mut kept = Vec::new();
        for Slot { key, row, id, .. } in slots.into_iter().filter(|slot| slot.is_changed) {
            match row {
                Some(Current { version: Some(version), rank, source, .. }) => {
                    kept.push((version, key, Notes { id, source, rank: Some(rank) }))
                }
                _ => context.table.remove(key),
            }
        }
        let rows: Rows = versions.rows.take(&kept.iter().map(|kept| kept.0).collect::<Vec<_>>())?;
        let encoded = Encoded::of(rows.batch.columns(), rows.count())?;
        for (((_, key, mut notes), row), time) in
            kept.into_iter().zip(encoded.iter()).zip(rows.times())
        {
            notes.rank = notes.rank.filter(|rank| writer.keeps_newest && rank != time);
            let value = TableValue { notes, ..context.layout.value(row, context.now_nanos) };
            context.table.put(key, value.encode());
        }
        Ok(Changes::marked(versions.take(&changed)?.rows, marks))
    }
}

impl Current {
    fn of_stored(stored: Bytes) -> Result<Self, Invalid> {
        let value = TableValue::parse(&stored)?;
        let rank = value.notes.rank.unwrap_or(value.time()?.min(value.written_nanos));
        let source = value.notes.source;
        Ok(Self { version: None, stored: Some(stored), rank, source })
    }
}

fn deletion_key(key: &[u8]) -> Bytes {
    state::key(DELETION_PREFIX, &[RowId::of(&[key]).as_bytes()])
}
