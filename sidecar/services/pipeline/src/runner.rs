//! Takes steps in all the tasks of one region, for as long as this node leads it.
//!
//! A *round* starts one step in each task that is due. It does not wait for them to end, so slow
//! steps hold up other tasks only if they take all of the region's [`CONCURRENT_STEPS`].

use std::{collections::HashSet, iter, panic, sync::Arc};

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_catalog::{Catalog, Task};
use runnel_cluster::RegionLeader;
use runnel_env::Purpose;
use runnel_error::{Result, blocking, log_failure};
use runnel_storage::Fullness;
use tokio::{
    task::{JoinError, JoinSet},
    time::{sleep, timeout},
};

use crate::{
    backoff::{Backoff, TaskKey, key_of},
    gates::Gates,
    service::Pipelines,
    step::{DueTask, DueTasks, PreparedStep, StepContext},
};

/// The steps that one region works on at once.
const CONCURRENT_STEPS: usize = 4;
/// A step that changes more records than this takes much memory until it has been applied, so it keeps
/// its permit until then. A smaller one frees its permit while it waits for the commit.
const MAX_SMALL_STEP_RECORDS: usize = 1_024;
/// The memory that a step reserves: its pages of input, and the output at which it stops.
const STEP_BYTES: usize = 24 << 20;

/// The steps of one region. Dropping it cancels those that are under way.
pub(crate) struct Runner<'a> {
    pipelines: &'a Pipelines,
    leader: &'a RegionLeader,
    pub(crate) backoff: Backoff,
    steps: JoinSet<(Task, Result<()>)>,
    /// The tasks of those steps.
    stepping: HashSet<TaskKey>,
    gates: Gates,
    /// Whether a task waits at a gate, which another region may open unseen.
    is_at_gate: bool,
}

impl<'a> Runner<'a> {
    pub(crate) fn new(pipelines: &'a Pipelines, leader: &'a RegionLeader) -> Self {
        let backoff = Backoff::new(pipelines.regions.clone(), pipelines.timing.heartbeat);
        Self {
            pipelines,
            leader,
            backoff,
            steps: JoinSet::new(),
            stepping: HashSet::new(),
            gates: Gates::default(),
            is_at_gate: false,
        }
    }

    async fn run(mut self) {
        let mut states = self.leader.watch();
        let mut catalogs = self.pipelines.catalog.watch();
        loop {
            states.mark_unchanged();
            catalogs.mark_unchanged();
            if let Err(error) = self.start_round().await {
                tracing::debug!(region = self.leader.index, %error, "pipelines must wait");
                sleep(self.pipelines.timing.heartbeat).await;
                continue;
            }
            tokio::select! {
                Some(ended) = self.steps.join_next() => self.note_end(ended),
                Some(()) = self.backoff.release_one() => {}
                () = sleep(self.pipelines.timing.heartbeat), if self.is_at_gate => {}
                _ = states.changed() => {}
                _ = catalogs.changed() => {}
            }
        }
    }

    /// Starts one step in each task that is due, and has none under way.
    pub(crate) async fn start_round(&mut self) -> Result<()> {
        // The lock comes before the state, since whoever held the steps may have added a reader.
        let step_lock = Arc::new(self.leader.allow_steps().await?);
        // Ended steps are collected before the state is read too, so that it has each task's last step.
        while let Some(ended) = self.steps.try_join_next() {
            self.note_end(ended);
        }
        let state = self.leader.state();
        let catalog = self.pipelines.catalog.at_least(state.catalog_version).await?;
        let runnable = catalog.tasks().iter().filter(|task| self.may_step(task));
        let mut due_tasks = {
            let due = DueTasks::new(&state, &catalog);
            runnable.filter_map(|task| due.check(task)).collect_vec()
        };
        self.hold_at_gates(&mut due_tasks, &catalog).await;
        if !due_tasks.is_empty() {
            let region = iter::once(self.leader.index);
            self.pipelines.catalog.check_space(region, Fullness::ForPipelines).await?;
        }
        for due in due_tasks {
            self.wait_for_fewer_steps_than(CONCURRENT_STEPS).await;
            self.stepping.insert(key_of(&due.task));
            let pipelines = self.pipelines.clone();
            let leader = self.leader.clone();
            let step_lock = step_lock.clone();
            self.steps.spawn(async move {
                let _step_lock = step_lock;
                (due.task.clone(), pipelines.step(&leader, due).await)
            });
        }
        Ok(())
    }

    async fn hold_at_gates(&mut self, due_tasks: &mut Vec<DueTask>, catalog: &Catalog) {
        let Pipelines { progress, timing, .. } = self.pipelines;
        let gated =
            due_tasks.iter().map(|due| &due.task).filter(|task| self.gates.end_for(task).is_some());
        for task in gated.unique_by(|task| task.output.id).collect_vec() {
            // A region that does not answer must not hold up the other tasks.
            let _ = timeout(timing.heartbeat, self.gates.refresh(task, catalog, progress)).await;
        }
        let count = due_tasks.len();
        due_tasks
            .retain_mut(|due| self.gates.end_for(&due.task).is_none_or(|end| due.stop_at(end)));
        self.is_at_gate = due_tasks.len() < count;
    }

    pub(crate) async fn wait_for_fewer_steps_than(&mut self, count: usize) {
        while self.steps.len() >= count
            && let Some(ended) = self.steps.join_next().await
        {
            self.note_end(ended);
        }
    }

    fn may_step(&self, task: &Task) -> bool {
        task.input.region == self.leader.index
            && !task.definition.is_stopped
            && !task.definition.awaits_upgrade()
            && !self.stepping.contains(&key_of(task))
            // The task that it follows has the same state, and may be closing windows.
 && task.follows.is_none_or(|earlier| !self.stepping.contains(&(earlier.reader, earlier.partition)))
 && !self.backoff.contains(task)
    }

    fn note_end(&mut self, ended: Result<(Task, Result<()>), JoinError>) {
        let (task, outcome) = match ended.map_err(JoinError::try_into_panic) {
            Ok(ended) => ended,
            Err(Ok(cause)) => panic::resume_unwind(cause),
            // The runtime is shutting down.
            Err(Err(_cancelled)) => return,
        };
        self.stepping.remove(&key_of(&task));
        if outcome.is_err() {
            self.backoff.add(&self.pipelines.catalog.local(), &task);
        }
        log_failure(format_args!("take a step of {}", task.definition.name), outcome);
    }
}

impl Pipelines {
    /// Runs the region's tasks and their watermark coordinators, until the future is dropped.
    pub async fn lead(&self, leader: &RegionLeader) {
        tokio::join!(Runner::new(self, leader).run(), self.run_watermark_coordinators(leader));
    }

    #[tracing::instrument(level = "debug", skip_all, fields(
        stream = %due.task.definition.name,
        partition = due.task.input.partition.index,
        region = leader.index,
    ))]
    pub(crate) async fn step(&self, leader: &RegionLeader, due: DueTask) -> Result<()> {
        let permit = self.step_permits.acquire(due.task.output.id).await;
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
