//! Decides whether a task is due, and computes its next step. The computing blocks its thread.

use std::{ops::Range, slice, sync::Arc, time::Duration};

use runnel_catalog::{Catalog, Stream, Task};
use runnel_cluster::RegionLeader;
use runnel_consensus::Proposal;
use runnel_env::Env;
use runnel_error::Result;
use runnel_language::{Rows, Run, RunContext, RunOutput, SkippedRows, StreamKind};
use runnel_model::{PartitionId, ipc};
use runnel_region::{
    AppendBuilder, Chunk, Clock, Command, Effects, ProducerSequence, Progress, RegionState,
    RoutedRows, RowShape, Step, Writer,
};

/// A page of input takes no further batch once it has this many rows, since each may become a record.
const PAGE_ROWS: u64 = 8_192;
/// A step's commit queues behind the writers' rows, so a task that is behind would not catch up with
/// one page for each commit. A step reads further pages for this long.
const STEP_TIME: Duration = Duration::from_millis(100);
/// A step reads no further page once it has changed this many records of its table and its state.
/// [`Run::is_full`] bounds its bytes.
const STEP_RECORDS: usize = 4_096;
/// A step that repartitions rows reads no further chunk once it has produced this much.
const EXCHANGED_BYTES: usize = 4 << 20;

/// A task that has rows to read, or windows to close.
pub(crate) struct DueTask {
    pub(crate) task: Task,
    progress: Arc<Progress>,
    clock: Clock,
    /// The input positions that the task may read now.
    pending: Range<u64>,
    /// Whether the output is a table that has no reader. Its changes are then not logged, since a new
    /// reader starts from a copy of the table.
    discards_changes: bool,
}

/// What a step is computed from.
pub(crate) struct StepContext {
    pub(crate) env: Env,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) leader: RegionLeader,
}

/// A step that has been computed but not committed.
pub(crate) struct PreparedStep {
    /// Rows that change partition. They must be committed before `proposal`.
    pub(crate) exchanged: RoutedRows,
    pub(crate) proposal: Proposal<Command>,
    /// How many records of the table and the state the step changes.
    pub(crate) changed_records: usize,
}

impl DueTask {
    /// Returns `None` if the task has no start marker yet, or nothing to do.
    pub(crate) fn of(task: &Task, state: &RegionState, catalog: &Catalog) -> Option<Self> {
        let input = &task.input;
        let progress = state.progress(input)?;
        let clock = state.clock(task.output_partition());

        // A backfill from a table has two tasks. One reads a copy of the table, and the other, which
        // reads the later changes, must wait for it.
        let copy = input.partition.copy_for(input.reader);
        let reads_copy = copy == input.partition;
        let copy_progress = state.find_progress(input.reader, copy);
        if !reads_copy && copy_progress.is_some_and(|read| read.lag_rows(state.log(copy)) > 0) {
            return None;
        }

        let mut pending =
            progress.pending(state.log(input.partition)).into_iter().next().unwrap_or_default();
        if task.joined.is_some() {
            pending.end = pending.end.min(clock.released).max(pending.start);
        }
        let must_close = clock.closed < clock.horizon && !reads_copy;
        (!pending.is_empty() || must_close).then(|| Self {
            task: task.clone(),
            progress,
            clock,
            pending,
            discards_changes: task.output.is_table() && !output_has_reader(task, state, catalog),
        })
    }

    /// Reads the input and runs the stage on it. Nothing changes until the result is committed.
    pub(crate) fn prepare(&self, context: &StepContext) -> Result<PreparedStep> {
        let StepContext { env, leader, .. } = context;
        let Task { input, output, joined, .. } = &self.task;
        let mut step = Step {
            reader: input.reader,
            input: input.partition,
            number: self.progress.steps + 1,
            positions: self.pending.start..self.pending.start,
            greatest_time: self.progress.greatest_time,
            effects: None,
            rows_out: 0,
            skipped: SkippedRows::default(),
        };

        let now_nanos = env.unix_nanos();
        let open_table = |table: &Stream| {
            let partition = PartitionId::new(table.id, input.partition.index);
            leader.table(partition, Some(table.oldest_row_nanos(now_nanos)))
        };
        let table = open_table(output);
        let state = leader.stage_state(self.task.output_partition());
        let joined = joined.as_deref().map(open_table);
        let run_context = RunContext {
            now_nanos,
            table: &table,
            state: &state,
            joined: joined.as_ref().map(|table| table as _),
        };

        let mut exchanged = RoutedRows::default();
        let mut payloads = Vec::new();
        match output.layout.kind {
            StreamKind::Exchange => {
                exchanged = self.run_exchange(context, run_context, &mut step)?
            }
            _ => payloads = self.run_in_place(context, run_context, &mut step)?.payloads,
        }
        let changed_records =
            step.effects.as_ref().map_or(0, |effects| effects.table.len() + effects.state.len());
        let command = Command::Step { now_nanos, step: Box::new(step) };
        Ok(PreparedStep { exchanged, proposal: Proposal { command, payloads }, changed_records })
    }

    /// Reads a page of the pending rows, from the position `start`.
    fn read_page(&self, leader: &RegionLeader, start: u64) -> Result<Vec<Chunk>> {
        let Task { input, stage, .. } = &self.task;
        let mut end = self.pending.end;
        if start + PAGE_ROWS < end {
            end = end.min(leader.batch_at(input.partition, start + PAGE_ROWS - 1)?.positions().end);
        }
        let shape =
            RowShape { schema: &input.stream.layout.schema, added_cells: stage.cells_per_row() };
        leader.page(input.partition, &(start..end), shape)
    }

    /// Runs a stage whose output is repartitioned, and returns the rows for each region.
    ///
    /// Each chunk is run by itself, with its end as its producer sequence. A step that is repeated may
    /// read more or fewer chunks, but it sends the same rows under the same sequence.
    fn run_exchange(
        &self,
        StepContext { catalog, leader, .. }: &StepContext,
        run_context: RunContext<'_>,
        step: &mut Step,
    ) -> Result<RoutedRows> {
        let source = self.task.input.partition;
        // This leaves out `copy_for`: a table's copy and its changes must go to the same partition,
        // to stay in order.
        let origin = PartitionId::new(source.stream, source.index).to_bytes();
        let affinity = if self.task.stage.spreads_sources { &origin[..] } else { &[] };

        let mut routed = RoutedRows::default();
        let mut bytes = 0;
        for chunk in &self.read_page(leader, step.positions.end)? {
            let mut run = Run::new(&self.task.stage, run_context);
            self.process_chunks(&mut run, slice::from_ref(chunk), step)?;
            let RunOutput { rows, .. } = finish(run, step)?;
            let sequence = ProducerSequence {
                writer: Writer::Stage { source },
                sequence: chunk.end,
                after: 0,
            };
            routed.add(catalog, &self.task.output, &rows.batch, affinity, None, |_| sequence)?;
            bytes += ipc::data_bytes(&rows.batch);
            if bytes >= EXCHANGED_BYTES {
                break;
            }
        }
        Ok(routed)
    }

    /// Runs a stage whose output stays in this region. Sets the step's effects, and returns the
    /// payloads that they refer to.
    fn run_in_place(
        &self,
        StepContext { env, leader, .. }: &StepContext,
        run_context: RunContext<'_>,
        step: &mut Step,
    ) -> Result<AppendBuilder> {
        let mut run = Run::new(&self.task.stage, run_context);
        let started = env.now();
        while self.process_page(&mut run, &self.read_page(leader, step.positions.end)?, step)?
            && step.positions.end < self.pending.end
            && run.record_count() < STEP_RECORDS
            && env.elapsed(started) < STEP_TIME
        {}

        let horizon = self.horizon(step);
        let has_closed_all = horizon > self.clock.closed && run.close(horizon)?;
        let closed = if has_closed_all { horizon } else { self.clock.closed };
        let clock = Clock { horizon, closed, ..self.clock };

        let RunOutput { rows, table, state, .. } = finish(run, step)?;
        let partition = self.task.output_partition();
        let mut builder = AppendBuilder::default();
        builder.add(partition, self.task.output.retention_class(), None, &rows, None)?;
        step.effects =
            Some(Effects { partition, rows: builder.appends.pop(), table, state, clock });
        Ok(builder)
    }

    /// Gives a page to the run. Returns whether the run has room for more.
    fn process_page(&self, run: &mut Run<'_>, page: &[Chunk], step: &mut Step) -> Result<bool> {
        // Chunks are processed together, which is faster, unless an earlier one moves the horizon past
        // rows of a later one. Which rows are late must not depend on where a page ends.
        let mut greatest_time = step.greatest_time;
        let can_share_horizon = |earlier: &Chunk, later: &Chunk| {
            greatest_time = greatest_time.max(earlier.reaches);
            earlier.reaches.is_none() || later.least_time >= self.local_horizon(greatest_time)
        };
        for chunks in page.chunk_by(can_share_horizon) {
            let took_all = self.process_chunks(run, chunks, step)?;
            if self.discards_changes {
                step.rows_out += run.discard_rows() as u64;
            }
            if !took_all || run.is_full() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Gives chunks to the run, and moves the step past the rows that it took. Returns whether it
    /// took them all.
    fn process_chunks(&self, run: &mut Run<'_>, chunks: &[Chunk], step: &mut Step) -> Result<bool> {
        let layout = &self.task.input.stream.layout;
        let mut rows = Rows::concat(&layout.schema, chunks.iter().map(|chunk| &chunk.rows))?;
        rows.offsets = rows.offsets.filter(|_| layout.has_offsets);
        let taken_rows = run.feed(&rows, self.horizon(step))?;
        step.positions.end += taken_rows as u64;
        let finished = chunks.iter().take_while(|chunk| chunk.end <= step.positions.end);
        step.greatest_time =
            finished.fold(step.greatest_time, |greatest, chunk| greatest.max(chunk.reaches));
        Ok(taken_rows == rows.count())
    }

    /// The event time before which the next rows are late.
    fn horizon(&self, step: &Step) -> i64 {
        self.clock.horizon.max(self.local_horizon(step.greatest_time))
    }

    /// The horizon that the task can compute without the watermark coordinator, or else `i64::MIN`.
    ///
    /// It can if it reads the only partition of a source. Which rows are late then follows from their
    /// order alone, and not from when the coordinator happens to run.
    fn local_horizon(&self, greatest_time: Option<i64>) -> i64 {
        let Task { input, stage, reads_source, .. } = &self.task;
        let reads_only_partition = *reads_source
            && input.stream.layout.partitioning.count == 1
            && !input.stream.is_table();
        match stage.timing().filter(|_| reads_only_partition) {
            Some(policy) => policy.horizon(input.stream.watermark.watermark_at(greatest_time)),
            None => i64::MIN,
        }
    }
}

/// A reader that an edit has removed from the catalog still counts while the region has its progress.
/// If it comes back in that time it resumes from there, and must find no change missing.
fn output_has_reader(task: &Task, state: &RegionState, catalog: &Catalog) -> bool {
    let output = task.output_partition();
    state.readers().any(|(_, partition)| partition == output) || catalog.has_readers(output)
}

/// Ends a run, and adds its counts to the step.
fn finish(run: Run<'_>, step: &mut Step) -> Result<RunOutput> {
    let output = run.finish()?;
    step.rows_out += output.rows.count() as u64;
    step.skipped.add(&output.tally);
    Ok(output)
}
