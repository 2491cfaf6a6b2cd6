//! Runs the stages whose input lies in one region, on that region's leader.
//!
//! A step commits its input position, state changes and output as one command, so it happens
//! exactly once. Rows for an exchange go first, to their own regions, stamped with their input
//! position: if a crash or a new leader makes the step run again, those regions drop the repeats.
//!
//! Watermarks do not travel with the rows. A stage that needs one has a *keeper*, which looks at how
//! far the stages above it have come, and moves its clocks.

mod front;
mod keeper;
mod reading;
mod step;
mod upstream;

use std::{sync::Arc, thread};

use futures::{StreamExt, future::try_join_all, stream};
pub(crate) use reading::TakeReadings;
use runnel_model::time;
use runnel_proto::Reason;
use step::{Due, Prepared};
use tokio::sync::Semaphore;

use crate::{
    error::{Result, blocking},
    region::RegionLeader,
};

/// In one region.
const CONCURRENT_STEPS: usize = 4;
/// A step with more records than this takes much memory until it has been applied.
const LIGHT_STEP_RECORDS: usize = 1_024;

/// For the steps of all regions that are being worked out, or are heavy and being committed.
pub(crate) fn step_permits() -> Semaphore {
    Semaphore::new(thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8)))
}

impl RegionLeader {
    pub(crate) async fn run_pipelines(&self) {
        let (mut states, mut catalogs) = (self.watch(), self.node.catalog.watch());
        loop {
            states.mark_unchanged();
            catalogs.mark_unchanged();
            match self.step_each().await {
                Ok(()) => tokio::select! {
                    Ok(()) = states.changed() => {}
                    Ok(()) = catalogs.changed() => {}
                    else => return,
                },
                Err(()) => tokio::time::sleep(self.node.pace().beats(1)).await,
            }
        }
    }

    /// Takes one step in each stage that has work. A stage that fails does not hold up the others.
    async fn step_each(&self) -> Result<(), ()> {
        let _turn = self.hold_steps().await.map_err(drop)?;
        let state = self.state();
        let catalog = self.node.catalog_at(state.catalog_version).await.map_err(drop)?;
        let tasks = catalog
            .tasks()
            .iter()
            .filter(|task| task.input.region == self.index && !task.definition.is_stopped);
        let ready: Vec<_> =
            tasks.filter_map(|task| Some(self.step_or_log(Due::of(task, &state)?))).collect();
        let outcomes: Vec<bool> =
            stream::iter(ready).buffer_unordered(CONCURRENT_STEPS).collect().await;
        if outcomes.is_empty() || outcomes.contains(&true) { Ok(()) } else { Err(()) }
    }

    async fn step_or_log(&self, due: Due) -> bool {
        let definition = Arc::clone(&due.task.definition);
        match self.step(due).await {
            Ok(()) => return true,
            Err(error) if error.reason == Reason::Unavailable => {
                tracing::debug!(definition = %definition.name, %error, "a step must wait")
            }
            Err(error) => tracing::error!(definition = %definition.name, %error, "a step failed"),
        }
        false
    }

    async fn step(&self, due: Due) -> Result<()> {
        self.node.check_room().await?;
        let (leader, permit) = (self.clone(), self.node.step_permits.acquire().await);
        let Prepared { exchanged, step, records } = blocking(move || due.prepare(&leader)).await?;
        let _permit = (records > LIGHT_STEP_RECORDS).then_some(permit);
        let sent = exchanged
            .0
            .into_iter()
            .map(|(region, rows)| self.node.submit(region, rows.into_proposal(time::now())));
        try_join_all(sent.collect::<Result<Vec<_>>>()?).await?;
        self.run(step).await
    }
}
