//! Runs the stages whose input lies in one region, on that region's leader.
//!
//! A step commits its input position, table changes and output as one command, so it happens
//! exactly once. Rows for an exchange go first, to their own regions, stamped with their input
//! position: if a crash or a new leader makes the step run again, those regions drop the repeats.

use std::ops::Range;

use futures::{StreamExt, future::try_join_all, stream};
use runnel_consensus::Proposal;
use runnel_language::{Failures, Produced, Rows, StreamKind};
use runnel_model::{PartitionId, time};
use runnel_proto::Reason;

use crate::{
    catalog::Task,
    error::{Result, blocking},
    region::{Command, Outgoing, Piece, RegionLeader, Routed, Shape, Stamp, Step, Writer},
};

const CONCURRENT_STEPS: usize = 4;

/// A step that has been computed but not committed.
struct Prepared {
    exchanged: Routed,
    step: Proposal<Command>,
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

    /// Takes one step in each stage that has input. A stage that fails does not hold up the others.
    async fn step_each(&self) -> Result<(), ()> {
        let _turn = self.hold_steps().await.map_err(drop)?;
        let state = self.state();
        let catalog = self.node.catalog_at(state.catalog_version).await.map_err(drop)?;
        let tasks = catalog
            .tasks()
            .iter()
            .filter(|task| task.input.region == self.index && !task.definition.is_stopped);
        let ready = tasks.filter_map(|task| {
            Some(self.step_or_log(task.clone(), state.pending(&task.input).into_iter().next()?))
        });
        let ready: Vec<_> = ready.collect();
        let outcomes: Vec<bool> =
            stream::iter(ready).buffer_unordered(CONCURRENT_STEPS).collect().await;
        if outcomes.is_empty() || outcomes.contains(&true) { Ok(()) } else { Err(()) }
    }

    async fn step_or_log(&self, task: Task, pending: Range<u64>) -> bool {
        let definition = task.definition.name.clone();
        match self.step(task, pending).await {
            Ok(()) => return true,
            Err(error) if error.reason == Reason::Unavailable => {
                tracing::debug!(%definition, %error, "a step must wait")
            }
            Err(error) => tracing::error!(%definition, %error, "a step failed"),
        }
        false
    }

    async fn step(&self, task: Task, pending: Range<u64>) -> Result<()> {
        self.node.check_room().await?;
        let leader = self.clone();
        let Prepared { exchanged, step } =
            blocking(move || leader.prepare(&task, &pending)).await?;
        let sent = exchanged
            .0
            .into_iter()
            .map(|(region, rows)| self.node.submit(region, rows.into_proposal(time::now())));
        try_join_all(sent.collect::<Result<Vec<_>>>()?).await?;
        self.run(step).await
    }

    fn prepare(&self, task: &Task, pending: &Range<u64>) -> Result<Prepared> {
        let Task { input, output, .. } = task;
        let shape =
            Shape { schema: &input.stream.layout.schema, added_cells: task.stage.cells_per_row() };
        let pieces = self.page(input.partition, pending, shape)?;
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
        let (mut exchanged, mut local) = (Routed::default(), Outgoing::default());
        if output.layout.kind == StreamKind::Exchange {
            // One piece at a time, since a repeat must have the same rows under the same stamp.
            for piece in pieces.chunks(1) {
                let rows = self.run_stage(task, piece, &mut step)?;
                let writer = Writer::Stage { source: input.partition.index };
                let stamp = |_| Stamp { writer, sequence: piece[0].end, after: 0 };
                exchanged.add(&self.node.catalog.state(), output, &rows.batch, &[], None, stamp)?;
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
        let layout = &input.stream.layout;
        let mut rows = Rows::concat(&layout.schema, pieces.iter().map(|piece| &piece.rows))?;
        rows.offsets = rows.offsets.filter(|_| layout.has_offsets);

        let Produced { rows, records, failures: Failures { rows: failed, last } } =
            stage.run(rows, |key| self.table_row(beside_input(task), key))?;
        step.table_rows.extend(records);
        step.rows_out += rows.count() as u64;
        step.failed_rows += failed;
        step.last_error = last.map(|cause| cause.0).or(step.last_error.take());
        Ok(rows)
    }
}

/// The output partition that lies with the task's input.
fn beside_input(task: &Task) -> PartitionId {
    PartitionId::new(task.output.id, task.input.partition.index)
}
