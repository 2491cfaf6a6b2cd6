//! Runs the stages whose input lies in one region.
//!
//! A step commits its input position, table changes and output as one command, so it happens
//! exactly once. Rows for an exchange go first, to their own regions, stamped with their input
//! position: if a crash makes the step run again, those regions drop the repeats.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use futures::{StreamExt, future::try_join_all, stream};
use runnel_consensus::Proposal;
use runnel_language::{Failures, Produced, Rows, StreamKind};
use runnel_model::{PartitionId, time};

use crate::{
    Node,
    catalog::Task,
    error::{Result, blocking},
    region::{Command, Outgoing, Piece, Shape, Stamp, Step, Writer},
};

const CONCURRENT_STEPS: usize = 4;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A step that has been computed but not committed.
struct Prepared {
    exchanged: BTreeMap<usize, Outgoing>,
    step: Proposal<Command>,
}

impl Node {
    pub(crate) async fn run_pipelines(self, region: usize) {
        let (mut states, mut catalogs) = (self.regions[region].watch(), self.catalog.watch());
        loop {
            let turn = self.regions[region].steps.lock().await;
            let state = states.borrow_and_update().clone();
            let catalog = catalogs.borrow_and_update().clone();
            let ready: Vec<_> =
                catalog
                    .tasks()
                    .iter()
                    .filter(|task| task.input.region == region && !task.definition.is_stopped)
                    .filter_map(|task| {
                        Some(self.step_or_log(
                            task.clone(),
                            state.pending(&task.input).into_iter().next()?,
                        ))
                    })
                    .collect();
            let outcomes: Vec<bool> =
                stream::iter(ready).buffer_unordered(CONCURRENT_STEPS).collect().await;
            drop(turn);

            tokio::select! {
                Ok(()) = states.changed() => {}
                Ok(()) = catalogs.changed() => {}
                () = tokio::time::sleep(PAUSE_AFTER_FAILURE), if outcomes.contains(&false) => {}
                else => return,
            }
        }
    }

    async fn step_or_log(&self, task: Task, pending: Range<u64>) -> bool {
        let name = task.definition.name.clone();
        let outcome = self.step(task, pending).await;
        outcome
            .inspect_err(|error| tracing::error!(definition = %name, %error, "a step failed"))
            .is_ok()
    }

    async fn step(&self, task: Task, pending: Range<u64>) -> Result<()> {
        self.store.check_room()?;
        let (node, region) = (self.clone(), task.input.region);
        let Prepared { exchanged, step } = blocking(move || node.prepare(&task, &pending)).await?;
        let send = |(target, rows): (usize, Outgoing)| {
            self.regions[target].run(rows.into_proposal(time::now()))
        };
        try_join_all(exchanged.into_iter().map(send)).await?;
        self.regions[region].run(step).await
    }

    fn prepare(&self, task: &Task, pending: &Range<u64>) -> Result<Prepared> {
        let Task { input, output, .. } = task;
        let shape =
            Shape { schema: &input.stream.layout.schema, added_cells: task.stage.cells_per_row() };
        let pieces = self.regions[input.region].page(input.partition, pending, shape)?;
        let end = pieces.last().map_or(pending.start, |last| last.end);
        let mut step = Step {
            reader: input.reader,
            input: input.partition,
            positions: pending.start..end,
            output: None,
            table_rows: Vec::new(),
            rows_out: 0,
            failed_rows: 0,
            last_error: None,
        };
        let (mut exchanged, mut local) = (BTreeMap::new(), Outgoing::default());
        if output.layout.kind == StreamKind::Exchange {
            // One piece at a time, since a repeat must have the same rows under the same stamp.
            for piece in pieces.chunks(1) {
                let rows = self.run_stage(task, piece, &mut step)?;
                self.exchange(task, &rows, piece[0].end, &mut exchanged)?;
            }
        } else {
            let rows = self.run_stage(task, &pieces, &mut step)?;
            local.add(beside_input(task), output.retention_class(), None, &rows, None)?;
            step.output = local.appends.pop();
        }
        let command = Command::Step { now_nanos: time::now(), step: Box::new(step) };
        Ok(Prepared { exchanged, step: Proposal { command, payloads: local.payloads } })
    }

    /// Returns the output rows, and adds the rest of what the stage produces to `step`.
    fn run_stage(&self, task: &Task, pieces: &[Piece], step: &mut Step) -> Result<Rows> {
        let Task { input, stage, .. } = task;
        let (region, layout) = (&self.regions[input.region], &input.stream.layout);
        let mut rows = Rows::concat(&layout.schema, pieces.iter().map(|piece| &piece.rows))?;
        rows.offsets = rows.offsets.filter(|_| layout.has_offsets);

        let Produced { rows, records, failures: Failures { rows: failed, last } } =
            stage.run(rows, |key| region.table_row(beside_input(task), key))?;
        step.table_rows.extend(records);
        step.rows_out += rows.count() as u64;
        step.failed_rows += failed;
        step.last_error = last.map(|cause| cause.0).or(step.last_error.take());
        Ok(rows)
    }

    fn exchange(
        &self,
        task: &Task,
        rows: &Rows,
        sequence: u64,
        outgoing: &mut BTreeMap<usize, Outgoing>,
    ) -> Result<()> {
        let (output, catalog) = (&task.output, self.catalog.state());
        let stamp = Stamp {
            writer: Writer::Stage { source: task.input.partition.index },
            sequence,
            after: 0,
        };

        for (index, rows) in
            output.layout.partitioning.split(&output.layout.schema, &rows.batch, &[])?
        {
            let region = outgoing.entry(catalog.region_of(output, index)).or_default();
            region.add(
                PartitionId::new(output.id, index),
                output.retention_class(),
                Some(stamp),
                &rows.into(),
                None,
            )?;
        }
        Ok(())
    }
}

/// The output partition that lies with the task's input.
fn beside_input(task: &Task) -> PartitionId {
    PartitionId::new(task.output.id, task.input.partition.index)
}
