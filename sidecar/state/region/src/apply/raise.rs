//! The commands of a raise of a stream's partitions.

use runnel_consensus::Outcome;
use runnel_model::PartitionId;
use runnel_storage::Result;

use super::Update;
use crate::{command::MovedDevices, keys};

impl Update<'_, '_> {
    pub(super) fn seal(&mut self, partition: PartitionId, generation: u16) -> Result<Outcome> {
        let mut log = self.state.log(partition);
        log.generation = log.generation.max(generation);
        self.put_log(partition, log)?;
        Ok(Outcome::StoredAt(log.end))
    }

    pub(super) fn move_devices(&mut self, moved: MovedDevices) -> Result<()> {
        let MovedDevices { reader, epoch, input, samples, devices } = moved;
        let mut progress = self.progress(reader, input);
        if progress.epoch != epoch {
            return Ok(());
        }
        let sampling = &mut progress.sampling;
        for ((device, state), holds_row) in devices {
            let key = keys::table_row(samples, &device);
            match (state, self.context.get(&key)?) {
                (Some(state), None) => {
                    sampling.held_rows += u64::from(holds_row);
                    self.context.changes.put(key, state);
                }
                (None, Some(_)) => {
                    sampling.held_rows = sampling.held_rows.saturating_sub(holds_row.into());
                    self.context.changes.remove(key);
                }
                _ => {}
            }
        }
        sampling.number += 1;
        // Maintenance finds the partitions to erase by their logs.
        self.put_log(samples, self.state.log(samples))?;
        self.put_progress(reader, input, progress)
    }
}
