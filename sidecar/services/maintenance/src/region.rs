//! A leader's removal of what its region no longer needs. Each step can be interrupted and
//! repeated.

use std::collections::HashSet;

use itertools::Itertools;
use runnel_catalog::Catalog;
use runnel_cluster::RegionLeader;
use runnel_error::{Result, blocking};
use runnel_model::{Id, PartitionId};

use runnel_region::{Command, RegionState};
use runnel_write::ProducerExpiry;

use crate::service::Maintenance;

/// Tells a region's readers from those of another moment. There can be millions, so they are gone
/// through only when this changes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Readers {
    catalog_version: u64,
    count: usize,
}

impl Maintenance {
    /// Cleans up the region for as long as this future is polled.
    pub async fn lead(&self, leader: &RegionLeader) {
        tokio::join!(
            self.run_cleanup(leader),
            self.run_repacking(leader),
            self.partitions.expire_table_rows(leader),
            self.partitions.compact_topics(leader)
        );
    }

    async fn run_cleanup(&self, leader: &RegionLeader) {
        let mut written_bytes = self.store.written_bytes();
        let mut expiry = ProducerExpiry::default();
        let mut checked = None;
        loop {
            leader.log_failure(
                "remove what is not needed",
                self.clean_up(leader, &mut checked).await,
            );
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
    /// `checked` tells which readers an earlier round found in order.
    #[tracing::instrument(level = "debug", skip_all, fields(region = leader.index))]
    pub(crate) async fn clean_up(
        &self,
        leader: &RegionLeader,
        checked: &mut Option<Readers>,
    ) -> Result<()> {
        let partitions = leader.state().logs().map(|(partition, _)| partition).collect_vec();
        leader.log_failure("expire rows", self.partitions.expire(leader, &partitions).await);

        // The state is taken first, and then a catalog that is at least as new. With an older
        // catalog, a new stream's rows would look like those of a deleted one.
        let state = leader.state();
        let catalog = self.catalog.at_least(state.catalog_version).await?;
        let readers =
            Some(Readers { catalog_version: catalog.version(), count: state.reader_count() });
        if readers != *checked {
            // This commits the start markers that a crash or a cancelled call left out. It can fail on
            // a full disk, which must not stop the steps below that free space.
            let started = self.partitions.start(leader, catalog.assignments_in(leader.index)).await;
            let gone = gone_readers(&state, &catalog);
            *checked = readers.filter(|_| started.is_ok() && gone.is_empty());
            leader.log_failure("start readers", started);
            if !gone.is_empty() {
                leader.commit(Command::ForgetReaders(gone)).await?;
            }
        }
        self.partitions.trim_all(leader, &state, &catalog).await?;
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

/// The progress of readers that no longer exist, and on streams that no longer do.
///
/// It includes a subscription's progress on a table that an edit has taken out of the topic. The table
/// does not keep its changes for that subscription, so if a later edit brings it back, the
/// subscription must start again from the table's current rows.
fn gone_readers(state: &RegionState, catalog: &Catalog) -> Vec<(Id, PartitionId)> {
    let is_gone = |&(reader, partition): &(Id, PartitionId)| {
        let Some(stream) = catalog.streams.get(partition.stream) else { return true };
        let Some(subscription) = catalog.subscriptions.get(reader) else {
            return catalog.streams.get(reader).is_none()
                && catalog.kafka_subscriptions.get(reader).is_none();
        };
        stream.is_table()
            && !catalog.holds_samples(partition)
            && !catalog.readings(subscription).iter().any(|reading| reading.has(partition))
    };
    state.readers().filter(is_gone).collect()
}
