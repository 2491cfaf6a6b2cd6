//! Finds rows by offset or by time, as Kafka clients do. Every method blocks.
//!
//! Offsets rise with positions, but a pipeline's filter leaves gaps in them.

use runnel_error::Result;
use runnel_model::PartitionId;

use crate::{batch::Batch, replica::RegionReplica};

impl RegionReplica {
    /// The position of the first row at or after `offset`. It is an estimate if that row has
    /// expired.
    pub fn position_of(&self, partition: PartitionId, offset: u64) -> Result<u64> {
        let log = self.state().log(partition);
        if offset < log.kept.offset {
            return Ok(offset.min(log.kept.position));
        }
        if offset >= log.end_offset {
            return Ok(offset.min(log.end));
        }
        // Offsets are distinct, and none is below its row's position. That bounds the position on
        // both sides, and the bounds meet if the offsets have no gaps.
        let earliest = log.end.saturating_sub(log.end_offset - offset).max(log.first_readable());
        if log.end == log.end_offset {
            return Ok(earliest);
        }
        let batch = self.search(partition, earliest..log.end.min(offset + 1), |batch| {
            batch.end_offset() > offset
        })?;
        Ok(batch.map_or(log.end, |batch| {
            batch.start
                + batch
                    .offsets()
                    .values()
                    .partition_point(|row_offset| row_offset.cast_unsigned() < offset)
                    as u64
        }))
    }

    /// The first batch or block from `position` on with a row whose time is at or after `nanos`.
    pub fn first_reaching(
        &self,
        partition: PartitionId,
        position: u64,
        nanos: i64,
    ) -> Result<Option<Batch>> {
        let log = self.state().log(partition);
        let positions = position.max(log.first_readable())..log.end;
        let first =
            self.search(partition, positions, |batch| batch.greatest_time_so_far >= nanos)?;
        // `greatest_time_so_far` includes expired rows. If one of those has a time at or after
        // `nanos`, the search stops too early, so the batches from there on are checked in turn.
        let mut next = first.map_or(log.end, |first| first.start);
        while next < log.end {
            for stored in self.stored(partition, &(next..log.end))? {
                if *stored.summary.times.end() >= nanos {
                    return Ok(Some(stored));
                }
                next = stored.positions().end;
            }
        }
        Ok(None)
    }
}
