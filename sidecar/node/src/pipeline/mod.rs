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
mod resting;
mod step;
mod upstream;

use std::thread;

use futures::{StreamExt, future::try_join_all, stream};
pub(crate) use reading::TakeReadings;
use resting::Resting;
use runnel_model::time;
use step::{Due, Prepared};
use tokio::sync::Semaphore;

use crate::{
    catalog::Task,
    error::{Result, blocking, log_failure},
    region::RegionLeader,
};

/// The steps that one region works on at once.
const CONCURRENT_STEPS: usize = 4;
/// A step with more records than this takes much memory until it has been applied.
const LIGHT_STEP_RECORDS: usize = 1_024;

/// For the steps of all regions that are being worked out, or are heavy and being committed.
pub(crate) fn step_permits() -> Semaphore {
    Semaphore::new(thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8)))
}

impl RegionLeader {
    pub(crate) async fn run_pipelines(&self) {
        let (mut states, mut catalogs, mut resting) =
            (self.watch(), self.node.catalog.watch(), Resting::default());
        loop {
            states.mark_unchanged();
            catalogs.mark_unchanged();
            if let Err(error) = self.step_each(&mut resting).await {
                tracing::debug!(region = self.index, %error, "pipelines must wait");
                tokio::time::sleep(self.node.pace().beats(1)).await;
                continue;
            }
            tokio::select! {
                Some(()) = resting.release_one() => {}
                Ok(()) = states.changed() => {}
                Ok(()) = catalogs.changed() => {}
                else => return,
            }
        }
    }

    /// Takes one step in each stage that has work.
    async fn step_each(&self, resting: &mut Resting) -> Result<()> {
        let _turn = self.hold_steps().await?;
        let state = self.state();
        let catalog = self.node.catalog_at(state.catalog_version).await?;
        let tasks = catalog.tasks().iter().filter(|task| {
            task.input.region == self.index && !task.definition.is_stopped && !resting.has(task)
        });
        let steps: Vec<_> = tasks
            .filter_map(|task| Some(self.task_if_failed(Due::of(task, &state, &catalog)?)))
            .collect();
        if !steps.is_empty() {
            self.node.check_room().await?;
        }
        let failed: Vec<_> = stream::iter(steps).buffer_unordered(CONCURRENT_STEPS).collect().await;
        failed.into_iter().flatten().for_each(|task| resting.add(&self.node, &catalog, &task));
        Ok(())
    }

    async fn task_if_failed(&self, due: Due) -> Option<Task> {
        let task = due.task.clone();
        let outcome = self.step(due).await;
        let has_failed = outcome.is_err();
        log_failure(format_args!("take a step of {}", task.definition.name), outcome);
        has_failed.then_some(task)
    }

    async fn step(&self, due: Due) -> Result<()> {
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
