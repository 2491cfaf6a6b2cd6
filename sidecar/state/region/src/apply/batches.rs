//! The commands that remove stored batches, or replace them with blocks.

use std::sync::Arc;

use bytes::Bytes;
use runnel_consensus::Outcome;
use runnel_model::PartitionId;
use runnel_storage::Result;

use super::Update;
use crate::{
    batch::Batch,
    command::{NewBlock, Repack},
    keys,
    log::Log,
    repacking::Repacking,
    span::Span,
};

impl Update<'_, '_> {
    pub(super) fn repack(&mut self, repack: Repack, now_nanos: i64) -> Result<Outcome> {
        let Repack { partition, positions, arrivals, block } = repack;
        let mut log = self.state.log(partition);
        let mut repacking = Arc::unwrap_or_clone(self.state.repacking(partition));
        let last = self.context.read::<Batch>(&keys::batch(partition, positions.end))?;
        let is_next = positions.start == repacking.next(log) && positions.end <= log.end;
        let Some(last) = last.filter(|last| is_next && last.arrival == *arrivals.end()) else {
            return Ok(Outcome::Stale);
        };
        repacking.pass(arrivals, block.is_none(), log);
        repacking.end = positions.end;
        repacking.end_bytes = last.end_bytes();
        repacking.moved_nanos = now_nanos;
        self.put_repacking(partition, repacking)?;

        let Some(NewBlock { mut record, replaced_bytes, span_ends }) = block else {
            return Ok(Outcome::Applied);
        };
        let changes = &mut *self.context.changes;
        if let Some(block) = &mut record.block {
            block.entry = self.context.entry;
            changes.put(keys::block_entry(partition, block.entry), Bytes::new());
            block
                .placed()
                .for_each(|(batch, ..)| changes.remove(keys::batch(partition, batch.end)));
        }
        span_ends.into_iter().for_each(|end| changes.remove(keys::span(partition, end)));
        changes.write(keys::batch(partition, positions.end), &record)?;
        changes.write(keys::span(partition, positions.end), &Span::of_block(&record))?;
        log.stored_bytes =
            log.stored_bytes.saturating_sub(replaced_bytes) + record.summary.stored_bytes;
        self.put_log(partition, log).map(|()| Outcome::Applied)
    }

    pub(super) fn trim(&mut self, partition: PartitionId, ends: &[u64]) -> Result<()> {
        let Some(mut log) = self.state.find_log(partition) else { return Ok(()) };
        for end in ends {
            let Some(first) = self.first_stored(partition, log, *end)? else { continue };
            log.trim(&first);
            self.context.changes.remove(keys::batch(partition, *end));
            let span = keys::span(partition, *end);
            if self.context.get(&span)?.is_some() {
                self.context.changes.remove(span);
            }
            if let Some(block) = first.block {
                self.context.changes.remove(keys::block_entry(partition, block.entry));
                let mut repacking = Arc::unwrap_or_clone(self.state.repacking(partition));
                repacking.trimmed_block = Some(block.entry);
                self.put_repacking(partition, repacking)?;
            }
        }
        self.put_log(partition, log)
    }

    pub(super) fn trim_block(
        &mut self,
        partition: PartitionId,
        block_end: u64,
        end: u64,
    ) -> Result<()> {
        let mut log = self.state.log(partition);
        let Some(block) = self.first_stored(partition, log, block_end)? else { return Ok(()) };
        let is_trimmed = |batch: &Batch| batch.positions().end <= end.min(block_end - 1);
        let Some(last) = block.written_from(log.start).take_while(is_trimmed).last() else {
            return Ok(());
        };
        log.trim_rows(&last);
        self.put_log(partition, log)
    }

    /// The batch or block that ends at `end`, if it is the first of the log.
    fn first_stored(&self, partition: PartitionId, log: Log, end: u64) -> Result<Option<Batch>> {
        let stored = self.context.read::<Batch>(&keys::batch(partition, end))?;
        // An append that raced with an erase can leave a batch that the log does not have.
        Ok(stored.filter(|stored| stored.positions().contains(&log.start) && end <= log.end))
    }

    pub(super) fn erase(
        &mut self,
        partition: PartitionId,
        keys: &[Bytes],
        is_last: bool,
    ) -> Result<()> {
        let contents = keys::contents(partition);
        keys.iter().for_each(|key| self.context.changes.remove([&contents[..], key].concat()));
        if is_last {
            self.state.logs.remove(&partition);
            self.state.clocks.remove(&partition);
            self.state.repackings.remove(&partition);
            for key in [keys::log, keys::clock, keys::repacking] {
                self.context.changes.remove(key(partition));
            }
            return Ok(());
        }
        // A reader that comes late must report the missing batches as removed, and not as damage.
        let mut log = self.state.log(partition);
        log.start = log.end;
        self.put_log(partition, log)
    }

    fn put_repacking(&mut self, partition: PartitionId, repacking: Repacking) -> Result<()> {
        self.context.changes.write(keys::repacking(partition), &(partition, &repacking))?;
        self.state.repackings.insert(partition, Arc::new(repacking));
        Ok(())
    }
}
