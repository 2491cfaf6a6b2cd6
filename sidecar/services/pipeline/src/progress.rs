//! Reads how far tasks have come, from any node.

use std::{sync::Arc, time::Duration};

use futures::future::{select_all, try_join_all};
use itertools::Itertools;
use runnel_catalog::{Cursor, GroupId, Task};
use runnel_cluster::{Handler, Handles, RegionClient, Replicas, Router, Rpc};
use runnel_consensus::Timing;
use runnel_error::{Result, error};
use runnel_model::PartitionId;
use runnel_region::{Clock, RegionState};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

/// On a busy node the regions change all the time. This bounds how often a waiter wakes up.
const MAX_WAKEUPS_PER_HEARTBEAT: u32 = 25;
/// Every waiter wakes for every change. So with many tasks they pause for longer, this long for each
/// task, which keeps their share of a core the same.
const PAUSE_PER_TASK: Duration = Duration::from_micros(100);
const MAX_PAUSE_HEARTBEATS: u32 = 4;

/// How far one task has come in its input partition.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct TaskProgress {
    /// The first position that the task has not read.
    pub(crate) position: u64,
    /// The end of the input.
    pub(crate) end: u64,
    /// The greatest event time in the batches that the task has read to their end.
    pub(crate) greatest_time: Option<i64>,
    /// When the input last got a batch, by the wall clock.
    pub(crate) last_arrival_nanos: i64,
    pub(crate) clock: Clock,
}

/// Where progress is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Freshness {
    /// At this node's replicas where it has them. That is cheap, but may be a moment behind.
    Local,
    /// At the leaders, so that it includes all that was committed before the call.
    Leader,
}

/// Reads the progress of some of a region's tasks from its leader.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadTaskProgress {
    region: usize,
    /// Each task's input, and its output partition.
    tasks: Vec<(Cursor, PartitionId)>,
}

impl Rpc for ReadTaskProgress {
    const NAME: &str = "ReadTaskProgress";
    /// `None` until all the tasks have their start markers.
    type Response = Option<Vec<TaskProgress>>;
}

/// Reads the progress of tasks in any region. Cheap to clone.
#[derive(Clone)]
pub(crate) struct ProgressReader {
    timing: Timing,
    router: Router,
    regions: RegionClient,
    replicas: Replicas,
}

impl ProgressReader {
    pub(crate) fn new(handles: &Handles) -> Self {
        let Handles { timing, router, regions, replicas, .. } = handles.clone();
        Self { timing, router, regions, replicas }
    }

    /// Returns the progress of each task, in the order of `tasks`.
    pub(crate) async fn read(
        &self,
        tasks: &[Task],
        freshness: Freshness,
    ) -> Result<Vec<TaskProgress>> {
        let by_region = (0..tasks.len()).into_group_map_by(|index| tasks[*index].input.region);
        let by_region = by_region.into_iter().sorted_by_key(|(region, _)| *region);
        let reads = by_region.map(async |(region, indexes)| -> Result<_> {
            let in_region = indexes.iter().map(|index| &tasks[*index]);
            let tasks = in_region.map(|task| ((&task.input).into(), task.output_partition()));
            let request = ReadTaskProgress { region, tasks: tasks.collect() };
            Ok(indexes.into_iter().zip(self.read_region(request, freshness).await?))
        });
        let indexed = try_join_all(reads).await?.into_iter().flatten();
        Ok(indexed.sorted_by_key(|(index, _)| *index).map(|(_, progress)| progress).collect())
    }

    /// Starts to watch the regions on this node.
    pub(crate) fn watch(&self) -> RegionChanges {
        let timing = self.timing;
        let tasks = self.replicas.catalog().state().tasks().len() as u32;
        RegionChanges {
            states: self.replicas.regions().map(|replica| replica.watch()).collect(),
            pause: (PAUSE_PER_TASK * tasks).clamp(
                timing.heartbeat / MAX_WAKEUPS_PER_HEARTBEAT,
                timing.heartbeats(MAX_PAUSE_HEARTBEATS),
            ),
            heartbeat: timing.heartbeat,
        }
    }

    /// Whether [`Self::watch`] sees every change of the task's progress.
    pub(crate) fn can_watch(&self, task: &Task) -> bool {
        self.regions.following_replica(task.input.region).is_some()
    }

    async fn read_region(
        &self,
        request: ReadTaskProgress,
        freshness: Freshness,
    ) -> Result<Vec<TaskProgress>> {
        let region = request.region;
        let progress = match (self.regions.following_replica(region), freshness) {
            (Some(replica), Freshness::Local) => progress_in(&replica.state(), &request.tasks),
            _ => self.router.call_leader_once(GroupId::Region(region), &request).await?,
        };
        progress.ok_or_else(|| error!(Unavailable, "a stage has not started"))
    }
}

/// A watch on the regions that a node has replicas of.
pub(crate) struct RegionChanges {
    states: Vec<watch::Receiver<Arc<RegionState>>>,
    pause: Duration,
    heartbeat: Duration,
}

impl RegionChanges {
    /// Ends a moment after any of the regions has changed since the watch began. Regions on other
    /// nodes change unseen, so it also ends after a heartbeat, or after `quiet` if that is longer.
    pub(crate) async fn next(mut self, quiet: Duration) {
        sleep(self.pause).await;
        let changes = self.states.iter_mut().map(|states| Box::pin(states.changed())).collect_vec();
        if !changes.is_empty() {
            let longest = quiet.saturating_sub(self.pause).max(self.heartbeat);
            let _ = timeout(longest, select_all(changes)).await;
        }
    }
}

impl Handler<ReadTaskProgress> for ProgressReader {
    async fn handle(
        &self,
        ReadTaskProgress { region, tasks }: ReadTaskProgress,
    ) -> Result<Option<Vec<TaskProgress>>> {
        Ok(progress_in(&self.regions.leader(region).await?.state(), &tasks))
    }
}

fn progress_in(state: &RegionState, tasks: &[(Cursor, PartitionId)]) -> Option<Vec<TaskProgress>> {
    let of_task = |&(input, output_partition): &(Cursor, PartitionId)| {
        let progress = state.progress(input)?;
        let log = state.log(input.partition);
        Some(TaskProgress {
            position: progress.first_pending(log),
            end: log.end,
            greatest_time: progress.greatest_time,
            last_arrival_nanos: log.last_arrival_nanos,
            clock: state.clock(output_partition),
        })
    };
    tasks.iter().map(of_task).collect()
}
