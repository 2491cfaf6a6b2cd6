//! Background work that gives space back. All of it can be cut short and done again.

use std::{collections::HashMap, time::Duration};

use itertools::Itertools;
use runnel_model::{Id, PartitionId, limits, time};
use runnel_storage::{PayloadKey, RetentionClass};

use crate::{
    Node,
    catalog::{Catalog, Feed},
    error::{Result, blocking},
    node::View,
    region::{Command, State},
};

const INTERVAL: Duration = Duration::from_secs(2);
const ROUNDS_BETWEEN_FORGETTING_CLIENTS: u64 = 1_800;
/// Clients are remembered this much past the retry window, in case clocks disagree.
const CLOCK_MARGIN: Duration = Duration::from_hours(24);

type Readers<'a> = HashMap<PartitionId, Vec<&'a Feed>>;

impl Node {
    pub(crate) async fn run_upkeep(self) {
        for round in 1_u64.. {
            tokio::time::sleep(INTERVAL).await;
            if let Err(error) = self.upkeep(round).await {
                tracing::error!(%error, "upkeep failed");
            }
        }
    }

    async fn upkeep(&self, round: u64) -> Result<()> {
        let View { regions, catalog } = self.view();
        let feeds = catalog.all_feeds();
        self.finish_starting(&feeds).await;
        self.forget_consumers();

        let readers = feeds.iter().into_group_map_by(|feed| feed.partition);
        for (region, state) in regions.iter().enumerate() {
            self.forget_readers(region, state, &catalog, &readers).await?;
            self.drop_rows(region, state, &catalog, &readers).await?;
            if round.is_multiple_of(ROUNDS_BETWEEN_FORGETTING_CLIENTS) {
                self.forget_clients(region).await?;
            }
            self.regions[region].purge_log().await?;
        }
        self.catalog.purge_log().await?;
        let node = self.clone();
        blocking(move || node.reclaim_payloads()).await
    }

    async fn drop_rows(
        &self,
        region: usize,
        state: &State,
        catalog: &Catalog,
        readers: &Readers<'_>,
    ) -> Result<()> {
        for (partition, log) in state.logs().collect_vec() {
            let stream = catalog.streams.get(partition.stream);
            match stream
                .filter(|_| partition.copy_for.is_none_or(|reader| is_reader(catalog, reader)))
            {
                None => self.erase(region, partition).await?,
                Some(stream) if stream.retention_class() == RetentionClass::Transient => {
                    let first_needed = |feed: &&Feed| match state.progress(feed) {
                        Some(progress) => {
                            progress.pending(log).first().map_or(log.end, |run| run.start)
                        }
                        None => log.start,
                    };
                    let needed =
                        readers.get(&partition).into_iter().flatten().map(first_needed).min();
                    self.trim(region, partition, needed.unwrap_or(log.end)).await?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    async fn trim(&self, region: usize, partition: PartitionId, end: u64) -> Result<()> {
        loop {
            let (node, start) = (self.clone(), self.regions[region].state().log(partition).start);
            if start >= end {
                return Ok(());
            }
            let ends =
                blocking(move || node.regions[region].batch_ends(partition, &(start..end))).await?;
            if ends.is_empty() {
                return Ok(());
            }
            self.regions[region].run(Command::Trim { partition, ends }).await?;
        }
    }

    async fn erase(&self, region: usize, partition: PartitionId) -> Result<()> {
        let mut cursor = None;
        loop {
            let node = self.clone();
            let keys =
                blocking(move || node.regions[region].content_keys(partition, cursor)).await?;
            cursor = keys.last().cloned();
            self.regions[region]
                .run(Command::Erase { partition, keys, is_last: cursor.is_none() })
                .await?;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    /// A table that an edit has taken out of a topic will not keep its changes for it. Forgetting the
    /// progress there makes an edit that brings it back start with its current rows.
    async fn forget_readers(
        &self,
        region: usize,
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
            gone => self.regions[region].run(Command::ForgetReaders(gone)).await,
        }
    }

    async fn forget_clients(&self, region: usize) -> Result<()> {
        let before_nanos = time::now() - (limits::RETRY_WINDOW + CLOCK_MARGIN).as_nanos() as i64;
        loop {
            let node = self.clone();
            let keys =
                blocking(move || node.regions[region].clients_seen_before(before_nanos)).await?;
            if keys.is_empty() {
                return Ok(());
            }
            self.regions[region].run(Command::ForgetClients { before_nanos, keys }).await?;
        }
    }

    /// A payload lives while its entry is in the Raft log, or its batch in a partition.
    fn reclaim_payloads(&self) -> Result<()> {
        let mut groups = HashMap::new();
        for region in &self.regions {
            // In this order, the state has applied every entry that has been purged.
            groups.insert(region.id, (region.first_entry()?, region.state()));
        }
        let is_live = |key: &PayloadKey| {
            groups
                .get(&key.group)
                .is_none_or(|(first_entry, state)| key.entry >= *first_entry || state.holds(key))
        };
        match self.store.reclaim(is_live)? {
            0 => {}
            generations => tracing::debug!(generations, "gave back disk space"),
        }
        Ok(())
    }
}

fn is_reader(catalog: &Catalog, reader: Id) -> bool {
    catalog.subscriptions.get(reader).is_some() || catalog.streams.get(reader).is_some()
}
