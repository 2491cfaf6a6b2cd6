//! A leader's removal of what its region no longer needs. All of it can be cut short and done again.

use std::collections::HashSet;

use itertools::Itertools;
use runnel_model::{Id, PartitionId};

use super::{Command, RegionLeader, State};
use crate::{
    catalog::Catalog,
    error::{self, Result, blocking},
    retention::Readers,
    write::Forgetting,
};

impl RegionLeader {
    pub(crate) async fn run_upkeep(&self) {
        let (mut written_bytes, mut forgetting) =
            (self.node.store.written_bytes(), Forgetting::default());
        loop {
            self.log_failure("remove what is not needed", self.upkeep().await);
            if let Some(before_nanos) = forgetting.take_turn() {
                self.log_failure("forget old writers", self.forget_clients(before_nanos).await);
            }
            self.node.pause_upkeep(&mut written_bytes).await;
        }
    }

    pub(crate) fn log_failure(&self, work: &str, outcome: Result<()>) {
        error::log_failure(format_args!("{work} in region {}", self.index), outcome);
    }

    async fn upkeep(&self) -> Result<()> {
        let partitions = self.state().logs().map(|(partition, _)| partition).collect_vec();
        self.log_failure("expire rows", self.expire(&partitions).await);

        let state = self.state();
        let catalog = self.node.catalog_at(state.catalog_version).await?;
        let feeds = catalog.feeds_in(self.index);
        // For markers that a crash or a cancelled call left undone. On a full disk this can fail,
        // which must not stop the work that frees space.
        self.log_failure("start readers", self.start(feeds).await);
        let readers = feeds.iter().into_group_map_by(|feed| feed.partition);
        self.forget_readers(&state, &catalog, &readers).await?;
        self.trim_all(&state, &catalog, &readers).await?;
        self.erase_unknown(&state, &catalog).await
    }

    async fn erase_unknown(&self, state: &State, catalog: &Catalog) -> Result<()> {
        let served: HashSet<Id> =
            catalog.subscriptions.iter().flat_map(|it| it.own_ids()).collect();
        let is_unknown = |partition: &PartitionId| {
            catalog.streams.get(partition.stream).is_none()
                || partition
                    .copy_for
                    .is_some_and(|id| !served.contains(&id) && catalog.streams.get(id).is_none())
        };
        for partition in
            state.logs().map(|(partition, _)| partition).filter(is_unknown).collect_vec()
        {
            self.erase(partition).await?;
        }
        Ok(())
    }

    async fn erase(&self, partition: PartitionId) -> Result<()> {
        let mut cursor = None;
        loop {
            let leader = self.clone();
            let keys = blocking(move || leader.content_keys(partition, cursor)).await?;
            cursor = keys.last().cloned();
            self.run(Command::Erase { partition, keys, is_last: cursor.is_none() }).await?;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    /// A table that an edit has taken out of a topic will not keep its changes for it. Forgetting the
    /// progress there makes an edit that brings it back start with its current rows.
    async fn forget_readers(
        &self,
        state: &State,
        catalog: &Catalog,
        readers: &Readers<'_>,
    ) -> Result<()> {
        let is_gone = |&(reader, partition): &(Id, PartitionId)| {
            let Some(stream) = catalog.streams.get(partition.stream) else { return true };
            if catalog.subscriptions.get(reader).is_none() {
                return catalog.streams.get(reader).is_none()
                    && catalog.kafka_subscriptions.get(reader).is_none();
            }
            let mut feeds = readers.get(&partition).into_iter().flatten();
            stream.is_table()
                && !catalog.holds_samples(partition)
                && !feeds.any(|feed| feed.reader == reader)
        };
        match state.readers().filter(is_gone).collect_vec() {
            gone if gone.is_empty() => Ok(()),
            gone => self.run(Command::ForgetReaders(gone)).await,
        }
    }

    async fn forget_clients(&self, before_nanos: i64) -> Result<()> {
        loop {
            let leader = self.clone();
            let keys = blocking(move || leader.clients_seen_before(before_nanos)).await?;
            if keys.is_empty() {
                return Ok(());
            }
            self.run(Command::ForgetClients { before_nanos, keys }).await?;
        }
    }
}
