//! Sets aside the tasks whose last step failed.
//!
//! A region takes only a few steps at once. Tasks that kept trying to reach an unavailable region
//! would be the only ones to step, and hold up the others.

use std::{collections::HashSet, time::Duration};

use itertools::Itertools;
use runnel_catalog::{Catalog, Task};
use runnel_cluster::RegionClient;
use runnel_language::StreamKind;
use runnel_model::{Id, PartitionId};
use runnel_proto::Reason;
use tokio::{task::JoinSet, time::sleep};

/// Identifies a task by its stage and its input partition.
pub(crate) type TaskKey = (Id, PartitionId);

/// The tasks of one region that must wait before their next step.
pub(crate) struct Backoff {
    regions: RegionClient,
    delay: Duration,
    tasks: HashSet<TaskKey>,
    waits: JoinSet<TaskKey>,
}

impl Backoff {
    pub(crate) fn new(regions: RegionClient, delay: Duration) -> Self {
        Self { regions, delay, tasks: HashSet::new(), waits: JoinSet::new() }
    }

    pub(crate) fn contains(&self, task: &Task) -> bool {
        self.tasks.contains(&key_of(task))
    }

    /// Sets a task aside for the delay, and then until every region that it sends rows to responds.
    pub(crate) fn add(&mut self, catalog: &Catalog, task: &Task) {
        let output = &task.output;
        let target_regions = output
            .partitions()
            .filter(|_| output.layout.kind == StreamKind::Exchange)
            .map(|partition| catalog.region_of(output, partition.index))
            .unique()
            .collect_vec();
        let key = key_of(task);
        let regions = self.regions.clone();
        let delay = self.delay;
        self.tasks.insert(key);
        self.waits.spawn(async move {
            sleep(delay).await;
            for region in target_regions {
                while let Err(error) = regions.current_end(region).await
                    && error.reason == Reason::Unavailable
                {
                    sleep(delay).await;
                }
            }
            key
        });
    }

    /// Waits until one task may step again. Returns `None` at once if no task is set aside.
    pub(crate) async fn release_one(&mut self) -> Option<()> {
        self.tasks.remove(&self.waits.join_next().await?.ok()?);
        Some(())
    }
}

pub(crate) fn key_of(task: &Task) -> TaskKey {
    (task.input.reader, task.input.partition)
}
