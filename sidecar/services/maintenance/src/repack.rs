//! Decides when a leader repacks settled batches into blocks.
//!
//! Each row is repacked once at most, which bounds the extra writing.

use std::{iter, time::Duration};

use itertools::Itertools;
use runnel_catalog::{Catalog, Feature};
use runnel_cluster::RegionLeader;
use runnel_env::Purpose;
use runnel_error::{Reason, Result, blocking};
use runnel_model::PartitionId;
use runnel_region::{Batch, FULL_BLOCK_BYTES, Log, RegionReplica};
use runnel_storage::{Fullness, RetentionClass};
use tokio::time::sleep;

use crate::service::Maintenance;

/// A partition that is written slowly and steadily gets a block that is not full after this long.
const MAX_WAIT_SETTLE_TIMES: u32 = 80;
/// Rows that expire sooner than this are not worth writing again.
const MIN_RETENTION_SETTLE_TIMES: u32 = 10;
const ROUNDS_PER_SETTLE_TIME: u32 = 8;
/// After each block, the node rests this many times as long as it worked. So repacking takes a quarter
/// of one core at most.
const REST_PER_WORK: u32 = 3;
/// The rows are in memory as they were stored, decoded, joined, and decoded again from the block.
const COPIES_IN_MEMORY: u64 = 4;

impl Maintenance {
    /// Repacks the region's partitions in turn, for as long as this future is polled.
    pub(crate) async fn run_repacking(&self, leader: &RegionLeader) {
        loop {
            if !self.repack_round(leader).await {
                sleep(self.repacking.settle_time / ROUNDS_PER_SETTLE_TIME).await;
            }
        }
    }

    /// Makes one block in each partition where one is due. Returns whether there was any.
    pub(crate) async fn repack_round(&self, leader: &RegionLeader) -> bool {
        let catalog = self.catalog.local();
        if catalog.topology.require(Feature::REPACKING).is_err() {
            return false;
        }
        let state = leader.state();
        let has_enough = |(partition, log): &(PartitionId, Log)| {
            state.repacking(*partition).pending_bytes(*log) >= self.repacking.min_bytes
        };
        let mut has_repacked = false;
        for (partition, _) in state.logs().filter(has_enough).collect_vec() {
            let Some(class) = self.class_of_blocks(&catalog, partition) else { continue };
            match self.repack_if_due(leader, partition, class).await {
                Ok(was_due) => has_repacked |= was_due,
                // Retention has overtaken the repacking.
                Err(error) if error.reason == Reason::NotFound => {}
                Err(error) => leader.log_failure("repack rows", Err(error)),
            }
        }
        has_repacked
    }

    /// `None` if the partition's rows are not kept for long enough to be repacked.
    fn class_of_blocks(&self, catalog: &Catalog, partition: PartitionId) -> Option<RetentionClass> {
        let stream =
            catalog.streams.get(partition.stream).filter(|_| partition.copy_for.is_none())?;
        let shortest = self.repacking.settle_time * MIN_RETENTION_SETTLE_TIMES;
        let is_brief = stream.retention.ms.is_some_and(|ms| Duration::from_millis(ms) < shortest);
        stream.retention_class().of_blocks().filter(|_| !is_brief)
    }

    #[tracing::instrument(level = "debug", skip_all, fields(region = leader.index))]
    async fn repack_if_due(
        &self,
        leader: &RegionLeader,
        partition: PartitionId,
        class: RetentionClass,
    ) -> Result<bool> {
        let started = self.env.now();
        let settling =
            Settling { now_nanos: self.env.unix_nanos(), time: self.repacking.settle_time };
        let replica = leader.clone();
        let batches =
            blocking(&self.env, move || settling.due_batches(&replica, partition)).await?;
        if batches.is_empty() {
            return Ok(false);
        }
        let listed = self.env.elapsed(started);
        let _turn = self.repacking_turn.lock().await;
        // A block takes space before it frees any.
        if self.catalog.check_space(iter::once(leader.index), Fullness::ForWrites).await.is_err() {
            return Ok(false);
        }
        let bytes = COPIES_IN_MEMORY * batches.iter().map(|batch| batch.summary.bytes).sum::<u64>();
        let memory = self.env.memory().reserve(Purpose::Step, bytes as usize).await?;
        let started = self.env.now();
        let replica = leader.clone();
        let now_nanos = self.env.unix_nanos();
        // `compute` has fewer threads than `blocking`, and the allocator keeps memory for each thread
        // that has made a block.
        let repack = self
            .env
            .compute(move || replica.repack(partition, &batches, class, now_nanos))
            .await??;
        let worked = listed + self.env.elapsed(started);
        if let Some(repack) = repack {
            leader.commit(repack).await?;
        }
        drop(memory);
        sleep(worked * REST_PER_WORK).await;
        Ok(true)
    }
}

/// Which batches have settled at one moment.
#[derive(Clone, Copy)]
struct Settling {
    now_nanos: i64,
    time: Duration,
}

impl Settling {
    /// A time far in the future counts as old, or a leader's wrong clock would stop repacking for good.
    fn has_passed(self, settle_times: u32, since_nanos: i64) -> bool {
        Duration::from_nanos(self.now_nanos.abs_diff(since_nanos)) >= self.time * settle_times
    }

    /// The batches for the partition's next block, or none if it should wait to grow. Blocks.
    fn due_batches(self, replica: &RegionReplica, partition: PartitionId) -> Result<Vec<Batch>> {
        let state = replica.state();
        let log = state.log(partition);
        let repacking = state.repacking(partition);
        let next = repacking.next(log);
        if next >= log.end {
            return Ok(Vec::new());
        }
        let first_nanos = replica.stored_at(partition, next)?.arrival_nanos;
        let is_overdue = self.has_passed(MAX_WAIT_SETTLE_TIMES, first_nanos);
        let is_quiet = self.has_passed(1, log.last_arrival_nanos);
        let is_full = repacking.pending_bytes(log) >= FULL_BLOCK_BYTES;
        if !self.has_passed(1, first_nanos) || !(is_overdue || is_quiet || is_full) {
            return Ok(Vec::new());
        }
        let batches = replica.next_to_repack(partition)?;
        let has_settled = |batch: &Batch| self.has_passed(1, batch.arrival_nanos);
        let is_due = is_overdue || batches.iter().all(has_settled);
        Ok(batches.into_iter().take_while(|batch| is_due && has_settled(batch)).collect())
    }
}
