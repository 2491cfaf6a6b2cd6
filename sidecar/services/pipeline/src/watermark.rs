//! Watermark coordinators. Each advances the [`Clock`]s of one stage's partitions.
//!
//! A stage's coordinator runs on the leader of the region that holds the stage's first input
//! partition. It needs the progress of every task upstream, so one unavailable region stops it.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use itertools::Itertools;
use runnel_catalog::{Catalog, Task};
use runnel_cluster::RegionLeader;
use runnel_error::{Result, log_failure};
use runnel_language::WatermarkPolicy;
use runnel_model::{Id, time};
use runnel_region::{Clock, Command};

use crate::{progress::Freshness, service::Pipelines, upstream::Upstream};

/// After a restart or a failover, devices get up to this long to reconnect before they count as silent.
const RECONNECT_NANOS: i64 = 60_000_000_000;
/// How far a coordinator looks ahead, to find a time for which it can sleep.
const QUIET_TIMES: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(2)];

impl Pipelines {
    /// Runs the coordinators that belong on this region's leader, as the catalog adds and removes them.
    pub(crate) async fn run_watermark_coordinators(&self, leader: &RegionLeader) {
        let mut catalogs = self.catalog.watch();
        let mut coordinated_stages = HashSet::new();
        let mut coordinators = FuturesUnordered::new();
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            let first_tasks = catalog.tasks().iter().filter(|task| {
                task.input.region == leader.index && task.input.partition.index == 0
            });
            for task in first_tasks.filter(|task| needs_coordinator(task)) {
                if coordinated_stages.insert(task.output.id) {
                    coordinators.push(WatermarkCoordinator::new(self, task.output.id).run());
                }
            }
            tokio::select! {
                Some(stage) = coordinators.next() => drop(coordinated_stages.remove(&stage)),
                _ = catalogs.changed() => {}
            }
        }
    }
}

fn needs_coordinator(task: &Task) -> bool {
    !task.definition.is_stopped && (task.joined.is_some() || task.stage.timing().is_some())
}

struct WatermarkCoordinator<'a> {
    pipelines: &'a Pipelines,
    /// The id of the stage's output.
    stage: Id,
    /// Since when every attempt to read the sources' progress has succeeded.
    observed_since_nanos: i64,
    /// The last horizon that this coordinator committed.
    horizon: i64,
}

impl<'a> WatermarkCoordinator<'a> {
    fn new(pipelines: &'a Pipelines, stage: Id) -> Self {
        let observed_since_nanos = pipelines.env.unix_nanos();
        Self { pipelines, stage, observed_since_nanos, horizon: i64::MIN }
    }

    /// Runs until the stage is stopped or deleted, and returns its id. An edit to the stage, or to one
    /// upstream of it, restarts the work, which may be waiting for a task that no longer runs.
    async fn run(mut self) -> Id {
        let mut catalogs = self.pipelines.catalog.watch();
        let stage = self.stage;
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            let tasks = catalog.stage(stage);
            let Some(first) = tasks.first().filter(|task| needs_coordinator(task)) else {
                return stage;
            };
            let awaited_stream = first.joined.as_ref().map_or(stage, |table| table.id);
            let upstream = Upstream::of(&catalog, awaited_stream);
            let is_edited = |newer: &Catalog| {
                newer.stage(stage).first().is_none_or(|task| task.definition != first.definition)
                    || !upstream.is_equivalent(&Upstream::of(newer, awaited_stream))
            };
            let edited = async { drop(catalogs.wait_for(|newer| is_edited(newer)).await) };
            tokio::select! {
                never = self.coordinate(tasks, &upstream) => match never {},
                () = edited => {}
            }
        }
    }

    async fn coordinate(&mut self, tasks: &[Task], upstream: &Upstream<'_>) -> Infallible {
        let Task { stage, definition, .. } = &tasks[0];
        loop {
            let changes = self.pipelines.progress.watch();
            if let Some(quiet) = self.quiet_time(&tasks[0], upstream).await {
                changes.next(quiet).await;
                continue;
            }
            let outcome = match stage.timing() {
                Some(policy @ WatermarkPolicy::Silence(duration_nanos)) => {
                    self.follow_wall_clock(tasks, policy, duration_nanos, upstream).await
                }
                Some(policy) => self.advance_horizon(tasks, policy, upstream).await,
                None => self.release_rows_to_join(tasks, upstream).await,
            };
            if outcome.is_err() {
                self.observed_since_nanos = self.pipelines.env.unix_nanos();
            }
            log_failure(format_args!("move the clocks of {}", definition.name), outcome);
            changes.next(Duration::ZERO).await;
        }
    }

    /// A time for which the horizon will stay where it is, unless a region on this node changes.
    ///
    /// A stage that drops late rows gets none. It must notice every outage of a source, whose writers
    /// may be waiting with rows.
    async fn quiet_time(
        &self,
        Task { stage, .. }: &Task,
        upstream: &Upstream<'_>,
    ) -> Option<Duration> {
        let Pipelines { env, progress, .. } = self.pipelines;
        let policy =
            stage.timing().filter(|policy| !matches!(policy, WatermarkPolicy::Silence(_)))?;
        if stage.drops_late_rows() || !upstream.tasks().all(|task| progress.can_watch(task)) {
            return None;
        }
        for quiet in QUIET_TIMES {
            let then_nanos = env.unix_nanos() + time::nanos(quiet);
            let watermark = upstream.watermark(
                progress,
                Freshness::Local,
                self.observed_since_nanos,
                then_nanos,
            );
            if policy.horizon(watermark.await.ok()?) <= self.horizon {
                return Some(quiet);
            }
        }
        None
    }

    /// For windows and joins of streams: commits a new horizon if the watermark has moved far enough.
    #[tracing::instrument(level = "debug", skip_all, fields(stream = %tasks[0].definition.name))]
    async fn advance_horizon(
        &mut self,
        tasks: &[Task],
        policy: WatermarkPolicy<'_>,
        upstream: &Upstream<'_>,
    ) -> Result<()> {
        let Pipelines { env, progress, .. } = self.pipelines;
        let mut horizon = i64::MIN;
        // The local estimate comes first, so that the leaders are called only if the horizon may move.
        for freshness in [Freshness::Local, Freshness::Leader] {
            let watermark = upstream
                .watermark(progress, freshness, self.observed_since_nanos, env.unix_nanos())
                .await?;
            horizon = policy.horizon(watermark);
            if horizon <= self.horizon {
                return Ok(());
            }
        }
        self.commit_horizon(tasks, horizon).await
    }

    /// For an alert on silence: moves the horizon to the present, once the stage has read all the rows
    /// that arrived before it.
    #[tracing::instrument(level = "debug", skip_all, fields(stream = %tasks[0].definition.name))]
    async fn follow_wall_clock(
        &mut self,
        tasks: &[Task],
        policy: WatermarkPolicy<'_>,
        duration_nanos: i64,
        upstream: &Upstream<'_>,
    ) -> Result<()> {
        let now_nanos = self.pipelines.env.unix_nanos();
        let horizon = policy.horizon(now_nanos);
        let is_reconnecting =
            now_nanos - self.observed_since_nanos < duration_nanos.min(RECONNECT_NANOS);
        if horizon <= self.horizon || is_reconnecting || upstream.has_stopped_stage() {
            return Ok(());
        }
        upstream.catch_up(&self.pipelines.progress).await?;
        self.commit_horizon(tasks, horizon).await
    }

    async fn commit_horizon(&mut self, tasks: &[Task], horizon: i64) -> Result<()> {
        let clock = Clock { horizon, ..Clock::default() };
        self.commit_clocks(tasks.iter().map(|task| (task, clock))).await?;
        self.horizon = horizon;
        Ok(())
    }

    /// For a join with a table: lets the tasks read the rows that are in their inputs now, once the
    /// table reflects all that was written before those rows.
    #[tracing::instrument(level = "debug", skip_all, fields(stream = %tasks[0].definition.name))]
    async fn release_rows_to_join(&self, tasks: &[Task], upstream: &Upstream<'_>) -> Result<()> {
        let reader = &self.pipelines.progress;
        let clocks = tasks
            .iter()
            .zip(reader.read(tasks, Freshness::Local).await?)
            .filter(|(_, progress)| progress.end > progress.clock.released)
            .map(|(task, progress)| (task, Clock { released: progress.end, ..Clock::default() }))
            .collect_vec();
        if clocks.is_empty() {
            return Ok(());
        }
        upstream.catch_up(reader).await?;
        self.commit_clocks(clocks).await
    }

    /// A region keeps the greater of each old and new value, so the commands are safe to repeat, and a
    /// field at its default changes nothing.
    async fn commit_clocks(&self, clocks: impl IntoIterator<Item = (&Task, Clock)>) -> Result<()> {
        let by_region = clocks
            .into_iter()
            .map(|(task, clock)| (task.input.region, (task.output_partition(), clock)))
            .into_group_map();
        let by_region = by_region.into_iter().sorted_by_key(|(region, _)| *region);
        let commits = by_region.map(|(region, clocks)| {
            self.pipelines.regions.submit(region, Command::AdvanceClocks(clocks))
        });
        try_join_all(commits.collect::<Result<Vec<_>>>()?).await.map(drop)
    }
}
