//! Background work that gives space back. All of it can be cut short and done again.

use std::{collections::HashMap, time::Duration};

use itertools::Itertools;
use runnel_consensus::SeatId;
use runnel_model::{Id, PartitionId, limits, time};
use runnel_proto::Reason;
use runnel_storage::{PayloadKey, RetentionClass, Shelf};

use crate::{
    Node,
    catalog::{Catalog, Feed},
    error::{Result, blocking},
    region::{Command, RegionLeader, State},
};

const INTERVAL_BEATS: u32 = 4;
const ROUNDS_BETWEEN_FORGETTING_CLIENTS: u64 = 1_800;
/// Clients are remembered this much past the retry window, in case clocks disagree.
const CLOCK_MARGIN: Duration = Duration::from_hours(24);

type Readers<'a> = HashMap<PartitionId, Vec<&'a Feed>>;

/// What every node does to its own store.
impl Node {
    pub(crate) async fn run_upkeep(self) {
        loop {
            tokio::time::sleep(self.pace().beats(INTERVAL_BEATS)).await;
            self.forget_consumers();
            self.cuts.drop_abandoned(self.pace());
            for (_, member) in self.members() {
                log_failure(member.purge_log().await.map_err(Into::into));
            }
            let node = self.clone();
            log_failure(blocking(move || node.reclaim_payloads()).await);
        }
    }

    /// A payload lives while its entry is in the Raft log, or its batch in a partition.
    fn reclaim_payloads(&self) -> Result<()> {
        let (topology, mut replicas) = (self.catalog.state().topology.clone(), HashMap::new());
        for replica in self.regions.iter().filter_map(|region| region.replica()) {
            // In this order, the state has applied every entry that has been purged.
            replicas.insert(replica.seat().shelf(), (replica.first_entry()?, replica.state()));
        }
        let is_live = |shelf: Shelf, key: &PayloadKey| match replicas.get(&shelf) {
            Some((first_entry, state)) => key.entry >= *first_entry || state.holds(key),
            None => !topology.is_foreign(SeatId(shelf.0), self.membership.node),
        };
        match self.store.reclaim(is_live)? {
            0 => {}
            generations => tracing::debug!(generations, "gave back disk space"),
        }
        Ok(())
    }
}

/// What a leader does to its region.
impl RegionLeader {
    pub(crate) async fn run_upkeep(&self) {
        for round in 0_u64.. {
            log_failure(self.upkeep(round).await);
            tokio::time::sleep(self.node.pace().beats(INTERVAL_BEATS)).await;
        }
    }

    async fn upkeep(&self, round: u64) -> Result<()> {
        let state = self.state();
        let catalog = self.node.catalog_at(state.catalog_version).await?;
        let feeds = catalog.feeds_in(self.index);
        // For markers that a crash or a cancelled call left undone. On a full disk this can fail,
        // which must not stop the work that frees space.
        log_failure(self.start(feeds).await);

        let readers = feeds.iter().into_group_map_by(|feed| feed.partition);
        self.forget_readers(&state, &catalog, &readers).await?;
        self.drop_rows(&state, &catalog, &readers).await?;
        if (round + 1).is_multiple_of(ROUNDS_BETWEEN_FORGETTING_CLIENTS) {
            self.forget_clients().await?;
        }
        Ok(())
    }

    async fn drop_rows(
        &self,
        state: &State,
        catalog: &Catalog,
        readers: &Readers<'_>,
    ) -> Result<()> {
        for (partition, log) in state.logs().collect_vec() {
            let stream = catalog.streams.get(partition.stream);
            match stream
                .filter(|_| partition.copy_for.is_none_or(|reader| is_reader(catalog, reader)))
            {
                None => self.erase(partition).await?,
                Some(stream) if stream.retention_class() == RetentionClass::Transient => {
                    let first_needed = |feed: &&Feed| match state.progress(*feed) {
                        Some(progress) => {
                            progress.pending(log).first().map_or(log.end, |run| run.start)
                        }
                        None => log.start,
                    };
                    let needed =
                        readers.get(&partition).into_iter().flatten().map(first_needed).min();
                    self.trim(partition, needed.unwrap_or(log.end)).await?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    async fn trim(&self, partition: PartitionId, end: u64) -> Result<()> {
        loop {
            let (leader, start) = (self.clone(), self.state().log(partition).start);
            if start >= end {
                return Ok(());
            }
            let ends = blocking(move || leader.batch_ends(partition, &(start..end))).await?;
            if ends.is_empty() {
                return Ok(());
            }
            self.run(Command::Trim { partition, ends }).await?;
        }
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
        let is_gone = |(reader, partition): &(Id, PartitionId)| {
            let is_reading =
                || readers.get(partition).into_iter().flatten().any(|feed| feed.reader == *reader);
            let is_subscription = catalog.subscriptions.get(*reader).is_some();
            let stream = catalog.streams.get(partition.stream);
            !is_reader(catalog, *reader)
                || stream.is_none_or(|it| it.is_table() && is_subscription && !is_reading())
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
fn log_failure(outcome: Result<()>) {
    match outcome {
        Err(error) if error.reason != Reason::Unavailable => {
            tracing::error!(%error, "upkeep failed")
        }
        _ => {}
    }
}

fn is_reader(catalog: &Catalog, reader: Id) -> bool {
    catalog.subscriptions.get(reader).is_some() || catalog.streams.get(reader).is_some()
}
