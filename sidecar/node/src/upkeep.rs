//! Background work that gives space back. All of it can be cut short and done again.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use itertools::Itertools;
use runnel_consensus::SeatId;
use runnel_model::{Id, PartitionId, limits, time};
use runnel_proto::Reason;
use runnel_storage::{Fate, PayloadKey, Shelf};

use crate::{
    Node,
    catalog::Catalog,
    error::{Result, blocking},
    region::{Command, RegionLeader, State},
    retention::Readers,
};
use tokio::{sync::watch, time::timeout};

const INTERVAL_BEATS: u32 = 4;
const FORGETTING_CLIENTS_INTERVAL: Duration = Duration::from_hours(1);
/// Clients are remembered this much past the retry window, in case clocks disagree.
const CLOCK_MARGIN: Duration = Duration::from_hours(24);

/// What every node does to its own store.
impl Node {
    pub(crate) async fn run_upkeep(self) {
        let mut written_bytes = self.store.written_bytes();
        self.pause(&mut written_bytes).await;
        loop {
            self.cuts.drop_abandoned(self.pace());
            for (_, member) in self.members() {
                log_failure(member.purge_log().await.map_err(Into::into));
            }
            let node = self.clone();
            match blocking(move || node.reclaim_payloads()).await {
                // More may be waiting.
                Ok(generations @ 1..) => tracing::debug!(generations, "gave back disk space"),
                outcome => {
                    log_failure(outcome.map(drop));
                    self.pause(&mut written_bytes).await;
                }
            }
        }
    }

    /// Heavy writing cuts it short, so that what waits to be removed is bounded in bytes.
    async fn pause(&self, written_bytes: &mut watch::Receiver<u64>) {
        let interval = self.pace().beats(INTERVAL_BEATS);
        if let Ok(Err(_store_stopped)) = timeout(interval, written_bytes.changed()).await {
            tokio::time::sleep(interval).await;
        }
    }

    /// A payload lives while its entry is in the Raft log, or its batch in a partition.
    fn reclaim_payloads(&self) -> Result<usize> {
        let (topology, mut replicas) = (self.catalog.state().topology.clone(), HashMap::new());
        for replica in self.regions.iter().filter_map(|region| region.replica()) {
            // In this order, the state has applied every entry that has been purged.
            replicas.insert(replica.seat().shelf(), (replica.first_entry()?, replica.state()));
        }
        let fate = |shelf: Shelf, key: &PayloadKey| match replicas.get(&shelf) {
            Some((first_entry, _)) if key.entry >= *first_entry => Fate::Pinned,
            Some((_, state)) if state.holds(key) => Fate::Settled,
            None if !topology.is_foreign(SeatId(shelf.0), self.membership.node) => Fate::Pinned,
            _ => Fate::Dead,
        };
        Ok(self.store.reclaim(fate)?)
    }
}

/// What a leader does to its region.
impl RegionLeader {
    pub(crate) async fn run_upkeep(&self) {
        let (mut written_bytes, mut forgot_clients) =
            (self.node.store.written_bytes(), Instant::now());
        loop {
            log_failure(self.upkeep().await);
            if forgot_clients.elapsed() >= FORGETTING_CLIENTS_INTERVAL {
                log_failure(self.forget_clients().await);
                forgot_clients = Instant::now();
            }
            self.node.pause(&mut written_bytes).await;
        }
    }

    async fn upkeep(&self) -> Result<()> {
        let partitions = self.state().logs().map(|(partition, _)| partition).collect_vec();
        log_failure(self.expire(&partitions).await);

        let state = self.state();
        let catalog = self.node.catalog_at(state.catalog_version).await?;
        let feeds = catalog.feeds_in(self.index);
        // For markers that a crash or a cancelled call left undone. On a full disk this can fail,
        // which must not stop the work that frees space.
        log_failure(self.start(feeds).await);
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

    async fn forget_clients(&self) -> Result<()> {
        let before_nanos = time::now() - (limits::RETRY_WINDOW + CLOCK_MARGIN).as_nanos() as i64;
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

/// A leader that is changing is no news.
pub(crate) fn log_failure(outcome: Result<()>) {
    match outcome {
        Err(error) if error.reason != Reason::Unavailable => {
            tracing::error!(%error, "upkeep failed")
        }
        _ => {}
    }
}
