//! A leader's removal of what its region no longer needs. Each step can be interrupted and
//! repeated.

use std::collections::HashSet;

use itertools::Itertools;
use runnel_catalog::Catalog;
use runnel_cluster::RegionLeader;
use runnel_error::{Result, blocking};
use runnel_model::{Id, PartitionId};
use runnel_partitions::Readers;
use runnel_region::{Command, RegionState};
use runnel_write::ProducerExpiry;

use crate::service::Maintenance;

impl Maintenance {
    /// Cleans up the region for as long as this future is polled.
    pub async fn lead(&self, leader: &RegionLeader) {
        tokio::join!(
            self.run_cleanup(leader),
            self.run_repacking(leader),
            self.partitions.expire_table_rows(leader)
        );
    }

    async fn run_cleanup(&self, leader: &RegionLeader) {
        let mut written_bytes = self.store.written_bytes();
        let mut expiry = ProducerExpiry::default();
        loop {
            leader.log_failure("remove what is not needed", self.clean_up(leader).await);
            if let Some(before_nanos) = expiry.cutoff_if_due(&self.env) {
                leader.log_failure(
                    "forget old writers",
                    self.expire_producers(leader, before_nanos).await,
                );
            }
            self.pause_cleanup(&mut written_bytes).await;
        }
    }

    /// One round: applies retention, and removes what belongs to dropped streams and readers.
    #[tracing::instrument(level = "debug", skip_all, fields(region = leader.index))]
    pub(crate) async fn clean_up(&self, leader: &RegionLeader) -> Result<()> {
        let partitions = leader.state().logs().map(|(partition, _)| partition).collect_vec();
        leader.log_failure("expire rows", self.partitions.expire(leader, &partitions).await);

        // The state is taken first, and then a catalog that is at least as new. With an older
        // catalog, a new stream's rows would look like those of a deleted one.
        let state = leader.state();
        let catalog = self.catalog.at_least(state.catalog_version).await?;
        let assignments = catalog.assignments_in(leader.index);
        // This commits the start markers that a crash or a cancelled call left out. It can fail on
        // a full disk, which must not stop the steps below that free space.
        leader.log_failure("start readers", self.partitions.start(leader, assignments).await);
        let readers = assignments.iter().into_group_map_by(|assignment| assignment.partition);
        self.forget_readers(leader, &state, &catalog, &readers).await?;
        self.partitions.trim_all(leader, &state, &catalog, &readers).await?;
        self.erase_unknown(leader, &state, &catalog).await
    }

    /// Erases the partitions of deleted streams, and the copies of tables whose reader is gone.
    async fn erase_unknown(
        &self,
        leader: &RegionLeader,
        state: &RegionState,
        catalog: &Catalog,
    ) -> Result<()> {
        let copy_ids: HashSet<Id> =
            catalog.subscriptions.iter().flat_map(|subscription| subscription.copy_ids()).collect();
        let is_unknown = |partition: &PartitionId| {
            catalog.streams.get(partition.stream).is_none()
                || partition
                    .copy_for
                    .is_some_and(|id| !copy_ids.contains(&id) && catalog.streams.get(id).is_none())
        };
        for partition in
            state.logs().map(|(partition, _)| partition).filter(is_unknown).collect_vec()
        {
            self.erase(leader, partition).await?;
        }
        Ok(())
    }

    /// Erases a partition, one page of keys in each command. It then looks again, because a write
    /// that was on its way may have added a record behind the cursor.
    async fn erase(&self, leader: &RegionLeader, partition: PartitionId) -> Result<()> {
        let mut cursor = None;
        let mut is_last = false;
        loop {
            let replica = leader.clone();
            let keys = blocking(&self.env, move || replica.content_keys(partition, cursor)).await?;
            if is_last && keys.is_empty() {
                return Ok(());
            }
            cursor = keys.last().cloned();
            is_last = keys.is_empty();
            leader.commit(Command::Erase { partition, keys, is_last }).await?;
        }
    }

    /// Removes the progress of readers that no longer exist, and on streams that no longer do.
    ///
    /// It also removes a subscription's progress on a table that an edit has taken out of the
    /// topic. The table does not keep its changes for that subscription, so if a later edit brings
    /// it back, the subscription must start again from the table's current rows.
    async fn forget_readers(
        &self,
        leader: &RegionLeader,
        state: &RegionState,
        catalog: &Catalog,
        readers: &Readers<'_>,
    ) -> Result<()> {
        let is_gone = |&(reader, partition): &(Id, PartitionId)| {
            let Some(stream) = catalog.streams.get(partition.stream) else { return true };
            if catalog.subscriptions.get(reader).is_none() {
                return catalog.streams.get(reader).is_none()
                    && catalog.kafka_subscriptions.get(reader).is_none();
            }
            let mut assignments = readers.get(&partition).into_iter().flatten();
            stream.is_table()
                && !catalog.holds_samples(partition)
                && !assignments.any(|assignment| assignment.reader == reader)
        };
        match state.readers().filter(is_gone).collect_vec() {
            gone if gone.is_empty() => Ok(()),
            gone => leader.commit(Command::ForgetReaders(gone)).await,
        }
    }

    /// Removes the state of every writer that was last seen before `before_nanos`.
    pub(crate) async fn expire_producers(
        &self,
        leader: &RegionLeader,
        before_nanos: i64,
    ) -> Result<()> {
        loop {
            let replica = leader.clone();
            let keys =
                blocking(&self.env, move || replica.producers_seen_before(before_nanos)).await?;
            if keys.is_empty() {
                return Ok(());
            }
            leader.commit(Command::ForgetProducers { before_nanos, keys }).await?;
        }
    }
}
