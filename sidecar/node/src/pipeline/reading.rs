//! How far tasks have come, as seen from any node.

use futures::future::{select_all, try_join_all};
use itertools::Itertools;
use runnel_model::PartitionId;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::{
    Node,
    catalog::{GroupId, Tap, Task},
    cluster::Ask,
    error::{Result, error},
    region::{Clock, State},
};

/// On a busy node, a keeper looks so many times in a heartbeat.
const LOOKS_PER_BEAT: u32 = 25;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Reading {
    /// The first position that the task has not read, and the end of its input.
    pub(super) position: u64,
    pub(super) end: u64,
    pub(super) greatest_time: Option<i64>,
    pub(super) last_arrival_nanos: i64,
    pub(super) clock: Clock,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Look {
    /// At this node's replicas where it can, which may be a moment behind.
    Quick,
    /// At the leaders.
    Sure,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TakeReadings {
    region: usize,
    /// Each task's input and home.
    tasks: Vec<(Tap, PartitionId)>,
}

impl TakeReadings {
    fn of(&self, state: &State) -> Option<Vec<Reading>> {
        let reading = |&(input, home): &(Tap, PartitionId)| {
            let (progress, log) = (state.progress(input)?, state.log(input.partition));
            Some(Reading {
                position: progress.first_pending(log),
                end: log.end,
                greatest_time: progress.greatest_time,
                last_arrival_nanos: log.last_arrival_nanos,
                clock: state.clock(home),
            })
        };
        self.tasks.iter().map(reading).collect()
    }
}

impl Ask for TakeReadings {
    /// None until all the tasks have their markers.
    type Answer = Option<Vec<Reading>>;

    async fn answer(self, node: &Node) -> Result<Self::Answer> {
        Ok(self.of(&node.region_leader(self.region).await?.state()))
    }
}

impl Node {
    /// One for each task, in their order.
    pub(super) async fn readings(&self, tasks: &[Task], look: Look) -> Result<Vec<Reading>> {
        let by_region = (0..tasks.len()).into_group_map_by(|place| tasks[*place].input.region);
        let asks = by_region.into_iter().map(async |(region, places)| {
            let ask = TakeReadings {
                region,
                tasks: places
                    .iter()
                    .map(|it| ((&tasks[*it].input).into(), tasks[*it].home()))
                    .collect(),
            };
            let readings =
                match self.regions[region].following_replica().filter(|_| look == Look::Quick) {
                    Some(replica) => ask.of(&replica.state()),
                    None => self.ask_leader_once(GroupId::Region(region), &ask).await?,
                };
            Ok::<_, crate::Error>(
                places
                    .into_iter()
                    .zip(readings.ok_or_else(|| error!(Unavailable, "a stage has not started"))?),
            )
        });
        let readings = try_join_all(asks).await?.into_iter().flatten();
        Ok(readings.sorted_by_key(|(place, _)| *place).map(|(_, reading)| reading).collect())
    }

    /// Ends a moment after any region here has changed since the call, or else after a heartbeat.
    pub(super) fn next_change(&self) -> impl Future<Output = ()> + use<> {
        let states =
            self.regions.iter().filter_map(|region| Some(region.replica()?.watch())).collect_vec();
        let beat = self.pace().beats(1);
        async move {
            sleep(beat / LOOKS_PER_BEAT).await;
            let changes = states
                .into_iter()
                .map(|mut states| Box::pin(async move { states.changed().await }))
                .collect_vec();
            if !changes.is_empty() {
                let _ = timeout(beat, select_all(changes)).await;
            }
        }
    }
}
