//! Runs a processor over a batch, between loading and saving the state of its devices.

use std::collections::{BTreeMap, btree_map::Entry};

use arrow::{
    array::{Array, AsArray, Int64Array, RecordBatch, UInt64Array},
    compute::{concat_batches, take_record_batch},
};
use bytes::Bytes;
use runnel_model::{Column, ColumnType, Invalid, Processor, Schema};
use runnel_rows::{
    Rows,
    table_value::{decode_rows, encode_rows},
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use crate::rules::{DeviceState, Door, Readings};

/// A hash of a device's tags. Null tags are left out, so adding a tag column to the stream does not
/// change the ids of existing devices.
pub type DeviceId = [u8; 16];

/// The stored state of a device. It means the same to every processor, so a topic can change its
/// processor and keep the state.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Device {
    /// The last row that was kept, encoded as a table's value. It lacks the column `_deleted`, which
    /// moves when the stream gains a column.
    kept: Bytes,
    /// A row that is held back until a later one decides whether it is kept, with its offset.
    held: Option<(Bytes, i64)>,
    doors: Vec<Door>,
    /// Whether the last row was a deletion.
    #[serde(default)]
    is_deleted: bool,
    /// The types in which the rows are encoded. It is left empty while the columns still have the
    /// types that they were created with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    kinds: Vec<ColumnType>,
}

impl Device {
    /// Whether a row is held back.
    pub fn holds_row(&self) -> bool {
        self.held.is_some()
    }

    /// The same state in another partition, where the device's next rows come from `offset` on.
    pub fn moved_to(self, offset: i64) -> Self {
        Self { held: self.held.map(|(row, _)| (row, offset)), ..self }
    }
}

/// Applies a topic's processor to the rows of one stream.
pub struct Sampler<'a> {
    pub processor: Processor,
    /// The schema of the rows.
    pub schema: &'a Schema,
    /// The columns whose values the processor compares.
    pub compared: Schema,
}

/// The result of sampling one batch.
pub struct Sampled {
    /// The rows that are kept, in offset order. Some may have been held back from earlier batches.
    pub rows: Rows,
    /// The new state of each device in the batch, in order of id.
    pub devices: Vec<(DeviceId, Device)>,
    /// The change in the number of rows that are held back, which may be negative.
    pub newly_held: i64,
}

/// The loaded state of the devices in a batch. Its rows are numbered as if they followed the
/// batch's own, so that the rules can refer to any row by one index.
#[derive(Default)]
struct Loaded {
    /// Ordered, because its order becomes that of [`Sampled::devices`].
    states: BTreeMap<DeviceId, DeviceState>,
    /// The kept and held rows of earlier batches.
    earlier_rows: Vec<Bytes>,
    /// The offsets of the batch's rows, and then those of `earlier_rows`.
    offsets: Vec<i64>,
}

impl Sampler<'_> {
    /// Samples a batch, whose rows must have offsets. `load` reads a device's stored state.
    pub fn run<E: From<Invalid>>(
        &self,
        rows: &Rows,
        load: impl Fn(&DeviceId) -> Result<Option<Device>, E>,
    ) -> Result<Sampled, E> {
        let ids = self.device_ids(&rows.batch);
        let offsets = rows.offsets.iter().flat_map(|offsets| offsets.values()).copied().collect();
        let mut loaded = Loaded { offsets, ..Loaded::default() };
        for id in &ids {
            if let Entry::Vacant(unseen) = loaded.states.entry(*id) {
                let mut append = |row, offset| {
                    loaded.earlier_rows.push(row);
                    loaded.offsets.push(offset);
                    loaded.offsets.len() - 1
                };
                let stored = load(id)?.map(|device| self.in_present_types(device)).transpose()?;
                unseen.insert(stored.map_or_else(DeviceState::default, |device| DeviceState {
                    kept: Some(append(device.kept, 0)),
                    held: device.held.map(|(row, offset)| append(row, offset)),
                    doors: device.doors,
                    is_deleted: device.is_deleted,
                }));
            }
        }
        Ok(self.sample(&rows.batch, &ids, loaded)?)
    }

    /// Returns the rows that these devices hold back. Call it when the input has ended.
    pub fn release(&self, devices: impl IntoIterator<Item = Device>) -> Result<Rows, Invalid> {
        let mut held = Vec::new();
        for device in devices {
            held.extend(self.in_present_types(device)?.held);
        }
        held.sort_by_key(|(_, offset)| *offset);
        let (rows, offsets): (Vec<_>, Vec<_>) = held.into_iter().unzip();
        Ok(Rows { batch: self.decode(&rows)?, offsets: Some(offsets.into()) })
    }

    /// The row that each of these devices kept last.
    pub fn last_kept(&self, devices: &[Device]) -> Result<RecordBatch, Invalid> {
        let kept = devices.iter().map(|device| Ok(self.in_present_types(device.clone())?.kept));
        self.decode(&kept.collect::<Result<Vec<_>, Invalid>>()?)
    }

    /// Encodes a device's rows again if a column's type has changed since they were stored.
    fn in_present_types(&self, device: Device) -> Result<Device, Invalid> {
        let schema = self.schema.without_deleted();
        if !schema.is_retyped() || device.kinds.iter().copied().eq(schema.kinds()) {
            return Ok(device);
        }
        let kinds =
            device.kinds.iter().copied().chain(schema.first_kinds().skip(device.kinds.len()));
        let columns = schema.columns().iter().zip(kinds);
        let stored: Vec<_> =
            columns.map(|(column, kind)| Column { kind, ..column.clone() }).collect();
        let stored = Schema::from(stored);
        let convert = |row: Bytes| {
            let widened = schema.align(&decode_rows(&stored, &[], &[row])?)?;
            Ok::<_, Invalid>(encode_rows(&widened)?.remove(0))
        };
        let held = device.held.map(|(row, offset)| convert(row).map(|row| (row, offset)));
        Ok(Device { kept: convert(device.kept)?, held: held.transpose()?, ..device })
    }

    fn sample(
        &self,
        new: &RecordBatch,
        ids: &[DeviceId],
        loaded: Loaded,
    ) -> Result<Sampled, Invalid> {
        let Loaded { mut states, earlier_rows, offsets } = loaded;
        let all = concat_batches(self.schema.arrow(), [new, &self.decode(&earlier_rows)?])?;
        let readings = Readings::new(&self.compared, &all)?;
        let count_held = |states: &BTreeMap<_, DeviceState>| {
            states.values().filter(|state| state.held.is_some()).count() as i64
        };
        let held_before = count_held(&states);
        let mut kept = Vec::new();
        let deletions = self.schema.deleted_flag().map(|flag| new.column(flag).as_boolean());
        for (row, id) in ids.iter().enumerate() {
            let state = states.entry(*id).or_default();
            // A subscriber must learn that a key has gone, and that it is back.
            let is_deleted = deletions.is_some_and(|deletions| deletions.value(row));
            let processor =
                if is_deleted || state.is_deleted { Processor::DoNothing } else { self.processor };
            state.add(row, processor, &readings, &mut kept);
            state.is_deleted = is_deleted;
        }
        kept.sort_by_key(|row| offsets[*row]);
        let kept_offsets = Int64Array::from_iter_values(kept.iter().map(|row| offsets[*row]));
        let rows = Rows { batch: take(&all, kept)?, offsets: Some(kept_offsets) };

        let newly_held = count_held(&states) - held_before;
        let remembered = states.values().flat_map(|state| state.kept.into_iter().chain(state.held));
        let schema = self.schema.without_deleted();
        let mut stored = encode_rows(&schema.align(&take(&all, remembered)?)?)?.into_iter();
        let kinds: Vec<_> = schema.kinds().filter(|_| schema.is_retyped()).collect();
        let devices = states.iter().filter_map(|(id, state)| {
            let kept = state.kept.and_then(|_| stored.next())?;
            let held = state.held.and_then(|row| Some((stored.next()?, offsets[row])));
            let doors = state.doors.clone();
            Some((
                *id,
                Device { kept, held, doors, is_deleted: state.is_deleted, kinds: kinds.clone() },
            ))
        });
        Ok(Sampled { rows, devices: devices.collect(), newly_held })
    }

    fn decode(&self, rows: &[Bytes]) -> Result<RecordBatch, Invalid> {
        self.schema.align(&decode_rows(&self.schema.without_deleted(), &[], rows)?)
    }

    fn device_ids(&self, batch: &RecordBatch) -> Vec<DeviceId> {
        let tags: Vec<_> =
            self.schema.tags().iter().map(|name| batch[name].as_string::<i32>()).collect();
        let id = |row| {
            let mut digest = Xxh3Default::new();
            for (index, tag) in (0_u32..).zip(&tags).filter(|(_, tag)| tag.is_valid(row)) {
                digest.update(&index.to_be_bytes());
                digest.update(&tag.value_length(row).to_be_bytes());
                digest.update(tag.value(row).as_bytes());
            }
            digest.digest128().to_be_bytes()
        };
        (0..batch.num_rows()).map(id).collect()
    }
}

pub(crate) fn take(
    batch: &RecordBatch,
    rows: impl IntoIterator<Item = usize>,
) -> Result<RecordBatch, Invalid> {
    Ok(take_record_batch(
        batch,
        &UInt64Array::from_iter_values(rows.into_iter().map(|row| row as u64)),
    )?)
}
