//! Takes steps in all the tasks of one region, for as long as this node leads it.

use std::iter;

use futures::{StreamExt, future::try_join_all, stream};
use runnel_catalog::Task;
use runnel_cluster::RegionLeader;
use runnel_env::Purpose;
use runnel_error::{Result, blocking, log_failure};
use runnel_storage::Fullness;

use crate::{
    backoff::Backoff,
    service::Pipelines,
    step::{DueTask, PreparedStep, StepContext},
};

/// The steps that one region works on at once.
const CONCURRENT_STEPS: usize = 4;
/// A step that changes more records than this takes much memory until it has been applied, so it keeps
/// its permit until then. A smaller one frees its permit while it waits for the commit.
const MAX_SMALL_STEP_RECORDS: usize = 1_024;
/// The memory that a step reserves: its pages of input, and the output at which it stops.
const STEP_BYTES: usize = 24 << 20;

impl Pipelines {
    /// Runs the region's tasks and their watermark coordinators, until the future is dropped.
    pub async fn lead(&self, leader: &RegionLeader) {
        tokio::join!(self.run_steps(leader), self.run_watermark_coordinators(leader));
    }

    async fn run_steps(&self, leader: &RegionLeader) {
        let mut states = leader.watch();
        let mut catalogs = self.catalog.watch();
        let mut backoff = Backoff::new(self.regions.clone(), self.timing.heartbeat);
        loop {
            states.mark_unchanged();
            catalogs.mark_unchanged();
            if let Err(error) = self.run_round(leader, &mut backoff).await {
                tracing::debug!(region = leader.index, %error, "pipelines must wait");
                tokio::time::sleep(self.timing.heartbeat).await;
                continue;
            }
            // A committed step changes the state, so a task with more to do gets another round at once.
            tokio::select! {
                Some(()) = backoff.release_one() => {}
                Ok(()) = states.changed() => {}
                Ok(()) = catalogs.changed() => {}
                else => return,
            }
        }
    }

    /// Takes one step in each task that is due. A task whose step fails goes into `backoff`.
    pub(crate) async fn run_round(
        &self,
        leader: &RegionLeader,
        backoff: &mut Backoff,
    ) -> Result<()> {
        let _step_lock = leader.hold_steps().await?;
        let state = leader.state();
        let catalog = self.catalog.at_least(state.catalog_version).await?;
        let runnable = catalog.tasks().iter().filter(|task| {
            task.input.region == leader.index
                && !task.definition.is_stopped
                && !task.definition.awaits_upgrade()
                && !backoff.contains(task)
        });
        let steps: Vec<_> = runnable
            .filter_map(|task| DueTask::of(task, &state, &catalog))
            .map(|due| self.try_step(leader, due))
            .collect();
        if !steps.is_empty() {
            self.catalog.check_space(iter::once(leader.index), Fullness::ForPipelines).await?;
        }
        let failed: Vec<_> = stream::iter(steps).buffer_unordered(CONCURRENT_STEPS).collect().await;
        failed.into_iter().flatten().for_each(|task| backoff.add(&catalog, &task));
        Ok(())
    }

    /// Takes a step. If that fails, logs the failure and returns the task.
    async fn try_step(&self, leader: &RegionLeader, due: DueTask) -> Option<Task> {
        let task = due.task.clone();
        let outcome = self.step(leader, due).await;
        let has_failed = outcome.is_err();
        log_failure(format_args!("take a step of {}", task.definition.name), outcome);
        has_failed.then_some(task)
    }

    #[tracing::instrument(level = "debug", skip_all, fields(
        stream = %due.task.definition.name,
        partition = due.task.input.partition.index,
        region = leader.index,
    ))]
    pub(crate) async fn step(&self, leader: &RegionLeader, due: DueTask) -> Result<()> {
        let permit = self.step_permits.acquire().await;
        let memory = self.env.memory().reserve(Purpose::Step, STEP_BYTES).await?;
        let context = StepContext {
            env: self.env.clone(),
            catalog: self.catalog.local(),
            leader: leader.clone(),
        };
        let PreparedStep { exchanged, proposal, changed_records } =
            blocking(&self.env, move || due.prepare(&context)).await?;
        let _permit = (changed_records > MAX_SMALL_STEP_RECORDS).then_some((permit, memory));
        if !exchanged.0.is_empty() {
            self.catalog.check_space(exchanged.0.keys().copied(), Fullness::ForPipelines).await?;
        }

        // The rows must be durable in their regions before the step records their input as read.
        let appends = exchanged.0.into_iter().map(|(region, rows)| {
            self.regions.submit(region, rows.into_proposal(self.env.unix_nanos()))
        });
        try_join_all(appends.collect::<Result<Vec<_>>>()?).await?;
        leader.commit(proposal).await
    }
}
