//! Keeps a funnel from taking a generation of its parent's rows before it has all of the one before.

use std::collections::HashMap;

use runnel_catalog::{Catalog, Task};
use runnel_model::Id;

use crate::progress::{Freshness, ProgressReader};

/// The generation that each funnel is known to have reached.
#[derive(Default)]
pub(crate) struct Gates(HashMap<Id, u16>);

impl Gates {
    /// The position from which the task must not read yet, if there is one.
    pub(crate) fn end_for(&self, task: &Task) -> Option<u64> {
        let Task { input, output, .. } = task;
        let reached = self.0.get(&output.id).copied().unwrap_or(0);
        input
            .stream
            .end_of_generation(reached, input.partition.index)
            .filter(|_| task.fills_funnel())
    }

    /// Looks how far the funnel of `task` has come in all regions.
    pub(crate) async fn refresh(
        &mut self,
        task: &Task,
        catalog: &Catalog,
        reader: &ProgressReader,
    ) {
        let tasks = catalog.stage(task.output.id);
        let Ok(progress) = reader.read(tasks, Freshness::Local).await else { return };
        let finished = task.input.stream.raises.iter().take_while(|raise| {
            // A local replica may lag, so only the position counts, and not that it has no more rows.
            tasks.iter().zip(&progress).all(|(task, progress)| {
                progress.position >= raise.end_of(task.input.partition.index)
            })
        });
        self.0.insert(task.output.id, finished.count() as u16);
    }
}
