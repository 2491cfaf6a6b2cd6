//! A topic's processor, which thins out the rows of each device.

mod rules;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, hash_map::Entry};

use arrow::{
    array::{Array, AsArray, Int64Array, RecordBatch, UInt64Array},
    compute::{concat_batches, take_record_batch},
};
use bytes::Bytes;
use rules::{Door, Readings, Track};
use runnel_model::{Invalid, Processor, Schema};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use crate::{Rows, decode_table_rows, table};

/// A digest of a device's tags, on which tags that are added later and left null have no effect.
pub type DeviceId = [u8; 16];

/// What is remembered of a device. It means the same to every processor, so a topic's can change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Device {
    /// The last row that was kept, as a table stores it.
    kept: Bytes,
    /// A row that only a later one can decide on, with its offset.
    held: Option<(Bytes, i64)>,
    doors: Vec<Door>,
}

pub struct Sampler<'a> {
    pub processor: Processor,
    /// The columns of the rows.
    pub schema: &'a Schema,
    /// Those of them whose values count.
    pub judged: Schema,
}

pub struct Sampled {
    /// In the order of their offsets. Some may have been held back from earlier rows.
    pub rows: Rows,
    pub devices: Vec<(DeviceId, Device)>,
    /// By how much the number of rows that are held back has risen.
    pub newly_held: i64,
}

/// What was remembered of the devices in some rows, as places among the rows that `recalled` adds.
#[derive(Default)]
struct Memory {
    tracks: HashMap<DeviceId, Track>,
    recalled: Vec<Bytes>,
    offsets: Vec<i64>,
}

impl Sampler<'_> {
    pub fn run<E: From<Invalid>>(
        &self,
        rows: &Rows,
        recall: impl Fn(&DeviceId) -> Result<Option<Device>, E>,
    ) -> Result<Sampled, E> {
        let ids = self.device_ids(&rows.batch);
        let offsets = rows.offsets.iter().flat_map(|offsets| offsets.values()).copied().collect();
        let mut memory = Memory { offsets, ..Memory::default() };
        for id in &ids {
            if let Entry::Vacant(unseen) = memory.tracks.entry(*id) {
                let mut place = |row, offset| {
                    memory.recalled.push(row);
                    memory.offsets.push(offset);
                    memory.offsets.len() - 1
                };
                unseen.insert(recall(id)?.map_or_else(Track::default, |device| Track {
                    kept: Some(place(device.kept, 0)),
                    held: device.held.map(|(row, offset)| place(row, offset)),
                    doors: device.doors,
                }));
            }
        }
        Ok(self.judge(&rows.batch, &ids, memory)?)
    }

    /// The rows that these devices hold back, for when no more will come.
    pub fn release(&self, devices: impl IntoIterator<Item = Device>) -> Result<Rows, Invalid> {
        let mut held: Vec<_> = devices.into_iter().filter_map(|device| device.held).collect();
        held.sort_by_key(|(_, offset)| *offset);
        let (rows, offsets): (Vec<_>, Vec<_>) = held.into_iter().unzip();
        Ok(Rows { batch: decode_table_rows(self.schema, &rows)?, offsets: Some(offsets.into()) })
    }

    fn judge(
        &self,
        new: &RecordBatch,
        ids: &[DeviceId],
        memory: Memory,
    ) -> Result<Sampled, Invalid> {
        let Memory { mut tracks, recalled, offsets } = memory;
        let all = concat_batches(
            self.schema.arrow(),
            [new, &decode_table_rows(self.schema, &recalled)?],
        )?;
        let readings = Readings::new(&self.judged, &all)?;
        let count_held = |tracks: &HashMap<_, Track>| {
            tracks.values().filter(|it| it.held.is_some()).count() as i64
        };
        let (held_before, mut kept) = (count_held(&tracks), Vec::new());
        for (row, id) in ids.iter().enumerate() {
            tracks.entry(*id).or_default().add(row, self.processor, &readings, &mut kept);
        }
        kept.sort_by_key(|row| offsets[*row]);
        let kept_offsets = Int64Array::from_iter_values(kept.iter().map(|row| offsets[*row]));
        let rows = Rows { batch: take(&all, kept)?, offsets: Some(kept_offsets) };

        let newly_held = count_held(&tracks) - held_before;
        let remembered = tracks.values().flat_map(|track| track.kept.into_iter().chain(track.held));
        let mut stored = table::values(&take(&all, remembered)?, &[], 0)?.into_iter();
        let devices = tracks.iter().filter_map(|(id, track)| {
            let kept = track.kept.and_then(|_| stored.next())?;
            let held = track.held.and_then(|row| Some((stored.next()?, offsets[row])));
            Some((*id, Device { kept, held, doors: track.doors.clone() }))
        });
        Ok(Sampled { rows, devices: devices.collect(), newly_held })
    }

    fn device_ids(&self, batch: &RecordBatch) -> Vec<DeviceId> {
        let tags: Vec<_> =
            self.schema.tags().iter().map(|name| batch[name].as_string::<i32>()).collect();
        let id = |row| {
            let mut digest = Xxh3Default::new();
            for (place, tag) in (0_u32..).zip(&tags).filter(|(_, tag)| tag.is_valid(row)) {
                digest.update(&place.to_be_bytes());
                digest.update(&tag.value_length(row).to_be_bytes());
                digest.update(tag.value(row).as_bytes());
            }
            digest.digest128().to_be_bytes()
        };
        (0..batch.num_rows()).map(id).collect()
    }
}

fn take(
    batch: &RecordBatch,
    rows: impl IntoIterator<Item = usize>,
) -> Result<RecordBatch, Invalid> {
    Ok(take_record_batch(
        batch,
        &UInt64Array::from_iter_values(rows.into_iter().map(|row| row as u64)),
    )?)
}
