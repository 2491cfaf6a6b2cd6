//! Keeps the rows that are held for pipelines from filling the disks.
//!
//! A pipeline's input is held until it has been read, whatever its stream's retention. So once too
//! much is held, the writers upstream of it wait. Nobody would wait for a paused definition: it
//! gives its input up instead, and says that it must be computed again.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use itertools::Itertools;
use runnel_catalog::{Catalog, GroupId, Task};
use runnel_error::{Error, Result, error, log_failure};
use runnel_model::{PartitionId, StreamName};
use runnel_region::RegionState;
use runnel_storage::RetentionClass;
use tokio::time::sleep;

use crate::{retention::quotas::held_bytes, service::Partitions};

/// This much may always be held, so that a pipeline has work to go on with.
const MIN_ALLOWANCE_BYTES: u64 = 32 << 20;
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
/// A write that has waited this long is refused, since it holds memory that others need.
const MAX_WAIT: Duration = Duration::from_secs(3);

impl Partitions {
    /// Waits while too much is held for the pipelines that are computed from `stream`.
    pub async fn pace_writer(&self, catalog: &Catalog, stream: &StreamName) -> Result<()> {
        if catalog.tasks().is_empty() {
            return Ok(());
        }
        let deadline = self.env.now() + MAX_WAIT;
        while let Some(bytes) = self.excess_backlog(stream) {
            if self.env.now() >= deadline {
                return Err(refusal(catalog, stream, bytes));
            }
            sleep(REFRESH_INTERVAL / 5).await;
        }
        Ok(())
    }

    /// Never waits. If what it knows is old, it starts a refresh.
    fn excess_backlog(&self, stream: &StreamName) -> Option<u64> {
        let mut known = self.backlogs.lock();
        if !known.is_refreshing && known.due.is_none_or(|due| due <= self.env.now()) {
            known.is_refreshing = true;
            tokio::spawn(self.clone().refresh_backlogs());
        }
        known.too_large.get(stream).copied()
    }

    async fn refresh_backlogs(self) {
        let found = self.find_backlogs().await;
        let mut known = self.backlogs.lock();
        known.is_refreshing = false;
        known.due = Some(self.env.now() + REFRESH_INTERVAL);
        log_failure("measure what pipelines hold", found.map(|found| known.too_large = found));
    }

    async fn find_backlogs(&self) -> Result<HashMap<StreamName, u64>> {
        let allowance_bytes = self.allowance_bytes().await?;
        let states = self.recent_states().await;
        let catalog = self.catalog.local();
        let running = catalog.tasks().iter().filter(|task| !task.definition.is_stopped);
        let mut held = held_by_partition(running, &states);
        // A definition that waits for another parent holds all rows of one that stores none.
        let awaited = catalog.awaited_streams();
        let awaited = awaited.iter().filter_map(|id| catalog.streams.get(*id));
        for stream in awaited.filter(|stream| stream.retention_class() == RetentionClass::Transient)
        {
            held.extend(stream.partitions().map(|partition| {
                (
                    partition,
                    states[catalog.region_of(stream, partition.index)].log(partition).stored_bytes,
                )
            }));
        }

        let by_stream = held.into_iter().map(|(partition, bytes)| (partition.stream, bytes));
        let mut backlogs = HashMap::new();
        for (id, bytes) in by_stream.filter(|(_, bytes)| *bytes > 0).into_grouping_map().sum() {
            let names =
                catalog.streams.get(id).map(|stream| with_ancestors(&catalog, &stream.name));
            for name in names.into_iter().flatten() {
                *backlogs.entry(name.clone()).or_default() += bytes;
            }
        }
        backlogs.retain(|_, bytes| *bytes > allowance_bytes);
        Ok(backlogs)
    }

    /// Makes each paused definition that holds too much give its input up. It does nothing except on
    /// the catalog's leader.
    pub async fn bound_paused_definitions(&self) -> Result<()> {
        let catalog = self.catalog.local();
        if self.router.likely_leader(GroupId::Catalog) != Some(self.router.local_node()) {
            return Ok(());
        }
        // A stream that stores its rows holds none for a paused reader.
        let holding = catalog.tasks().iter().filter(|task| {
            task.definition.is_stopped
                && !task.definition.has_lost_input()
                && task.input.stream.retention_class() == RetentionClass::Transient
        });
        let by_definition = holding.into_group_map_by(|task| task.definition.id);
        if by_definition.is_empty() {
            return Ok(());
        }
        let allowance_bytes = self.allowance_bytes().await?;
        let states = self.recent_states().await;
        for (id, tasks) in by_definition {
            let bytes: u64 = held_by_partition(tasks.iter().copied(), &states).values().sum();
            if bytes > allowance_bytes {
                tracing::warn!(definition = %tasks[0].definition.name, bytes, "a paused definition gives up its input");
                let give_up = self.catalog.transact(|draft| {
                    draft.give_up_input(id);
                    Ok(())
                });
                give_up.await?;
            }
        }
        Ok(())
    }

    /// Held rows shrink the room, so they come to rest at a third of what it was.
    async fn allowance_bytes(&self) -> Result<u64> {
        Ok(MIN_ALLOWANCE_BYTES.max(self.catalog.disks().await?.least_room_bytes / 2))
    }

    async fn recent_states(&self) -> Vec<Arc<RegionState>> {
        join_all((0..self.regions.count()).map(|region| self.regions.recent_state(region))).await
    }
}

fn refusal(catalog: &Catalog, stream: &StreamName, held_bytes: u64) -> Error {
    let waiting = catalog.definitions.iter().filter(|definition| {
        definition.binding.is_none() && with_ancestors(catalog, &definition.name).contains(stream)
    });
    let advice = match waiting.map(|definition| &definition.name).join(", ") {
        waiting if waiting.is_empty() => "write more slowly".to_owned(),
        waiting => format!("{waiting} cannot start, so define what it waits for, or delete it"),
    };
    error!(
        Unavailable,
        "the pipelines that read {stream} are behind, with {} MiB held for them; {advice}",
        held_bytes >> 20
    )
}

/// The stored bytes that each partition holds for the slowest of `tasks`.
fn held_by_partition<'a>(
    tasks: impl Iterator<Item = &'a Task>,
    states: &[Arc<RegionState>],
) -> HashMap<PartitionId, u64> {
    let held = tasks.map(|Task { input, .. }| {
        let state = &states[input.region];
        let log = state.log(input.partition);
        let compression = log.stored_bytes as f64 / log.bytes.max(1) as f64;
        (input.partition, (held_bytes(state, input) as f64 * compression) as u64)
    });
    held.into_grouping_map().max()
}

/// `name`, and all that it is computed from.
fn with_ancestors<'a>(catalog: &'a Catalog, name: &'a StreamName) -> HashSet<&'a StreamName> {
    let mut found = HashSet::new();
    let mut to_visit = vec![name];
    while let Some(name) = to_visit.pop() {
        if found.insert(name) {
            to_visit.extend(
                catalog.definitions.find(name).into_iter().flat_map(|writer| &writer.parents),
            );
        }
    }
    found
}
