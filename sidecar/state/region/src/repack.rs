//! Makes a partition's next block. Every method blocks.

use bytes::Bytes;

use runnel_consensus::{Payload, Proposal};
use runnel_error::Result;
use runnel_language::Rows;
use runnel_model::PartitionId;
use runnel_storage::RetentionClass;

use crate::{
    batch::Batch,
    command::{Command, NewBlock, Repack},
    joining::Joining,
    payload::encode_block,
    replica::RegionReplica,
};

/// A block takes no further batch once it has this many bytes, uncompressed. A larger one would
/// compress a little better, but a reader of any of its rows must decode them all.
pub const FULL_BLOCK_BYTES: u64 = 2 << 20;

impl RegionReplica {
    /// The batches that are next to be repacked, as many as fill a block.
    pub fn next_to_repack(&self, partition: PartitionId) -> Result<Vec<Batch>> {
        let state = self.state();
        let log = state.log(partition);
        let positions = state.repacking(partition).next(log)..log.end;
        let stored = self.stored_from(partition, positions.start);
        self.take_page(partition, stored, &positions, FULL_BLOCK_BYTES)
    }

    /// The command that repacks the first of `batches`, up to where a column changes its type.
    pub fn repack(
        &self,
        partition: PartitionId,
        batches: &[Batch],
        class: RetentionClass,
        now_nanos: i64,
    ) -> Result<Option<Proposal<Command>>> {
        let Some(rows) = self.read_alike(partition, batches)? else { return Ok(None) };
        let end = batches[0].start + rows.count() as u64;
        let batches = &batches[..batches.partition_point(|batch| batch.start < end)];
        let (first, last) = (&batches[0], &batches[batches.len() - 1]);

        let replaced_bytes: u64 = batches.iter().map(|batch| batch.summary.stored_bytes).sum();
        let must_replace = !self.state().repacking(partition).may_leave_next();
        let is_worth_writing = |block: &Bytes| {
            must_replace || block.len() as u64 <= replaced_bytes - replaced_bytes / 8
        };
        let payload = encode_block(&rows.batch).filter(is_worth_writing);
        let block = match &payload {
            None => None,
            Some(payload) => Some(NewBlock {
                record: Batch::block_of(first, last, batches, &rows, payload, class),
                replaced_bytes,
                span_ends: self.span_ends(partition, &(first.start..end))?,
            }),
        };
        let repack = Repack {
            partition,
            positions: first.start..end,
            arrivals: first.arrival..=last.arrival,
            block,
        };
        Ok(Some(Proposal {
            command: Command::Repack { now_nanos, repack: Box::new(repack) },
            payloads: Vec::from_iter(payload.map(|rows| Payload { class, partition, rows })),
        }))
    }

    /// The rows of the first batches, for as long as they can be joined. They have offsets
    /// only if those are inherited. It is `None` without any batch.
    fn read_alike(&self, partition: PartitionId, batches: &[Batch]) -> Result<Option<Rows>> {
        let Some(first) = batches.first() else { return Ok(None) };
        let has_offsets = first.summary.inherits_offsets();
        let mut payloads = self.payloads(partition);
        let mut joining = Joining::default();
        let mut offsets = Vec::<i64>::new();
        for batch in
            batches.iter().take_while(|batch| batch.summary.inherits_offsets() == has_offsets)
        {
            if !joining.try_add(batch.decode(&payloads.of(batch)?)?.batch) {
                break;
            }
            offsets.extend(batch.offsets().values());
        }
        Ok(Some(Rows { batch: joining.finish()?, offsets: has_offsets.then(|| offsets.into()) }))
    }
}
