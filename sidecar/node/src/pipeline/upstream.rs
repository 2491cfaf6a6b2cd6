//! Following rows down through the stages, to learn what holds once they have all arrived.
//!
//! A step commits after its rows have, so whatever a stage has been seen to have read is in the next
//! stage's input by the time that is looked at. Waiting for each in turn needs nothing to be sent along.

use std::collections::{BTreeSet, HashMap};

use runnel_model::{Id, time};

use super::{
    front::Front,
    reading::{Look, Reading},
};
use crate::{
    Node,
    catalog::{Catalog, Task},
    error::Result,
};

/// The stages that lead to a stream, each after those that it reads.
pub(super) struct Upstream<'a>(Vec<&'a [Task]>);

impl<'a> Upstream<'a> {
    pub(super) fn of(catalog: &'a Catalog, stream: Id) -> Self {
        let (mut seen, mut waiting) = (BTreeSet::new(), vec![stream]);
        while let Some(stream) = waiting.pop() {
            if seen.insert(stream) {
                waiting.extend(catalog.stage(stream).iter().map(|task| task.input.stream.id));
            }
        }
        Self(
            seen.into_iter()
                .map(|id| catalog.stage(id))
                .filter(|tasks| !tasks.is_empty())
                .collect(),
        )
    }

    pub(super) fn is_like(&self, other: &Upstream<'_>) -> bool {
        let essence = |task: &'_ Task| {
            (task.definition.clone(), task.input.stream.id, task.input.stream.watermark)
        };
        self.0.iter().copied().flatten().map(essence).eq(other
            .0
            .iter()
            .copied()
            .flatten()
            .map(essence))
    }

    /// The watermark of the last stage's input. After a sure look, that stage has read all the rows
    /// that the sources had given by then. After a quick one, it is only a guess.
    pub(super) async fn watermark(
        &self,
        node: &Node,
        look: Look,
        watched_since_nanos: i64,
    ) -> Result<i64> {
        let (mut outputs, mut input, now_nanos) = (HashMap::new(), Front::OF_NOTHING, time::now());
        for tasks in &self.0 {
            let readings = node.readings(tasks, look).await?;
            let is_source =
                |task: &Task| task.reads_source && task.input.partition.copy_for.is_none();
            let fronts = tasks.iter().zip(&readings).map(|(task, reading)| match is_source(task) {
                true => Front::of_source(
                    reading,
                    task.input.stream.watermark,
                    watched_since_nanos,
                    now_nanos,
                ),
                false => outputs.get(&task.input.stream.id).copied().unwrap_or(Front::OF_NOTHING),
            });
            input = fronts.fold(Front::OF_NOTHING, Front::and);
            if look == Look::Sure {
                await_read(node, tasks, &readings, |task| !is_source(task)).await?;
            }
            let closed = readings.iter().map(|it| it.clock.closed).min().unwrap_or(i64::MIN);
            outputs.insert(
                tasks[0].output.id,
                tasks[0].stage.timing().map_or(input, |timing| input.through(timing, closed)),
            );
        }
        Ok(input.watermark(now_nanos))
    }

    /// Waits until all that has been written so far has come through, but not for a stage that is stopped.
    pub(super) async fn catch_up(&self, node: &Node) -> Result<()> {
        for tasks in self.0.iter().filter(|tasks| !tasks[0].definition.is_stopped) {
            await_read(node, tasks, &node.readings(tasks, Look::Sure).await?, |_| true).await?;
        }
        Ok(())
    }
}

/// Waits until the tasks that `counts` accepts have read what their inputs held at `then`.
async fn await_read(
    node: &Node,
    tasks: &[Task],
    then: &[Reading],
    counts: impl Fn(&Task) -> bool,
) -> Result<()> {
    let has_read = |now: &[Reading]| {
        itertools::izip!(tasks, then, now)
            .all(|(task, then, now)| now.position >= then.end || !counts(task))
    };
    if has_read(then) {
        return Ok(());
    }
    loop {
        let change = node.next_change();
        if has_read(&node.readings(tasks, Look::Quick).await?) {
            return Ok(());
        }
        change.await;
    }
}
