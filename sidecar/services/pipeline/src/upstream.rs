//! Follows rows from the sources through the stages, to learn when they have all reached a stream.
//!
//! A step commits no earlier than its output rows. So once a stage is seen to have read some input,
//! the rows that it made of it are in the next stage's input. Waiting for each stage in turn therefore
//! does the work of a barrier, with nothing sent between the stages.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use itertools::{Itertools, izip};
use runnel_catalog::{Catalog, Task};
use runnel_error::Result;
use runnel_model::Id;

use crate::{
    frontier::{Advance, Frontier},
    progress::{Freshness, ProgressReader, TaskProgress},
};

/// The stages that lead to a stream, including the one that writes it.
pub(crate) struct Upstream<'a> {
    /// The tasks of each stage. A stage comes after those whose output it reads, and is never empty.
    stages: Vec<&'a [Task]>,
}

impl<'a> Upstream<'a> {
    pub(crate) fn of(catalog: &'a Catalog, stream: Id) -> Self {
        let mut visited = BTreeSet::new();
        let mut to_visit = vec![stream];
        while let Some(stream) = to_visit.pop() {
            if visited.insert(stream) {
                to_visit.extend(catalog.stage(stream).iter().map(|task| task.input.stream.id));
            }
        }
        let stages = visited
            .into_iter()
            .map(|stream| catalog.stage(stream))
            .filter(|tasks| !tasks.is_empty());
        // A stream has a greater id than those it is computed from, apart from funnels, which read only sources.
        Self { stages: stages.sorted_by_key(|tasks| !tasks[0].fills_funnel()).collect() }
    }

    /// Whether both have the same definitions, inputs and watermark rules.
    pub(crate) fn is_equivalent(&self, other: &Upstream<'_>) -> bool {
        let settings = |task: &'_ Task| {
            (task.definition.clone(), task.input.stream.id, task.input.stream.watermark)
        };
        self.tasks().map(settings).eq(other.tasks().map(settings))
    }

    /// Returns the watermark of the last stage's input.
    ///
    /// With [`Freshness::Leader`], it first waits until that stage has read all the rows that come
    /// before the watermark. With [`Freshness::Local`] it does not wait, and gives only an estimate.
    pub(crate) async fn watermark(
        &self,
        reader: &ProgressReader,
        freshness: Freshness,
        observed_since_nanos: i64,
        now_nanos: i64,
    ) -> Result<i64> {
        let (Some(first), Some(last)) = (self.tasks().next(), self.tasks().last()) else {
            return Ok(i64::MIN);
        };
        let advance =
            if last.stage.drops_late_rows() { Advance::InStep } else { Advance::ToPresent };
        let mut output_frontiers = HashMap::new();
        let mut input = Frontier::EMPTY;
        for tasks in &self.stages {
            let progress = reader.read(tasks, freshness).await?;
            let frontiers = tasks.iter().zip(&progress).map(|(task, progress)| {
                // New times that a later stage sets follow the rules of the source.
                let rules = if task.reads_source { task } else { first }.input.stream.watermark;
                if task.input.until.is_some() && progress.position >= progress.end {
                    Frontier::of_finished(progress, rules)
                } else if starts_watermark(task) {
                    Frontier::of_source(progress, rules, observed_since_nanos, now_nanos)
                } else if task.stage.sets_time() {
                    Frontier::EMPTY
                } else {
                    output_frontiers.get(&task.input.stream.id).copied().unwrap_or(Frontier::EMPTY)
                }
            });
            input = frontiers.fold(Frontier::EMPTY, Frontier::merge);
            if freshness == Freshness::Leader {
                // A source's frontier covers only the rows that were read, so it needs no wait.
                wait_until_read(reader, tasks, &progress, |task| !starts_watermark(task)).await?;
            }

            let closed = progress.iter().map(|task| task.clock.closed).min().unwrap_or(i64::MIN);
            let Task { stage, output, .. } = &tasks[0];
            let frontier = match (stage.timing(), advance) {
                (None, _) => input,
                (Some(policy), Advance::ToPresent) => input.through(policy, closed),
                // The stage may have moved to the present, where the last one must not follow it.
                (Some(policy), Advance::InStep) => input.through(
                    policy,
                    closed.min(policy.horizon(input.watermark(now_nanos, advance))),
                ),
            };
            output_frontiers.insert(output.id, frontier);
        }
        Ok(input.watermark(now_nanos, advance))
    }

    /// Whether a definition on the way is paused, so that rows may be waiting in front of it.
    pub(crate) fn has_stopped_stage(&self) -> bool {
        self.tasks().any(|task| task.definition.is_stopped)
    }

    /// Waits until all that has been written so far has passed through every stage that is running.
    pub(crate) async fn catch_up(&self, reader: &ProgressReader) -> Result<()> {
        for tasks in self.stages.iter().filter(|tasks| !tasks[0].definition.is_stopped) {
            let progress = reader.read(tasks, Freshness::Leader).await?;
            wait_until_read(reader, tasks, &progress, |_| true).await?;
        }
        Ok(())
    }

    pub(crate) fn tasks(&self) -> impl Iterator<Item = &'a Task> {
        self.stages.iter().copied().flatten()
    }
}

/// Whether the task's watermark comes from its own rows' event times. A table's copy is in the order
/// of its keys, so its times tell nothing.
fn starts_watermark(task: &Task) -> bool {
    (task.reads_source || task.stage.sets_time()) && task.input.partition.copy_for.is_none()
}

/// Waits until each task that `is_awaited` accepts has read up to the end that its input had in `earlier`.
async fn wait_until_read(
    reader: &ProgressReader,
    tasks: &[Task],
    earlier: &[TaskProgress],
    is_awaited: impl Fn(&Task) -> bool,
) -> Result<()> {
    let has_read = |current: &[TaskProgress]| {
        izip!(tasks, earlier, current)
            .all(|(task, earlier, current)| current.position >= earlier.end || !is_awaited(task))
    };
    if has_read(earlier) {
        return Ok(());
    }
    loop {
        let changes = reader.watch();
        if has_read(&reader.read(tasks, Freshness::Local).await?) {
            return Ok(());
        }
        changes.next(Duration::ZERO).await;
    }
}
