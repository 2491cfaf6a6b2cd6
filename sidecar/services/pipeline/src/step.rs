//! Decides whether a task is due, and computes its next step. The computing blocks its thread.

use std::{cell::OnceCell, collections::HashSet, ops::Range, slice, sync::Arc, time::Duration};

use itertools::Itertools;
use runnel_catalog::{Catalog, Stream, Task};
use runnel_cluster::RegionLeader;
use runnel_consensus::Proposal;
use runnel_env::Env;
use runnel_error::Result;
use runnel_language::{
    Changes, Run, RunContext, RunOutput, SkippedRows, Stage, StreamKind, WatermarkPolicy,
};
use runnel_model::PartitionId;
use runnel_region::{
    AppendBuilder, Chunk, Clock, Command, Effects, Payloads, ProducerSequence, Progress,
    RecordRange, RegionState, RoutedRows, RowShape, Step, Writer,
};

use crate::{claim::Claim, rejected::set_aside};

/// A page of input takes no further batch once it has this many rows, since each may become a record.
const PAGE_ROWS: u64 = 8_192;
/// A step's commit queues behind the writers' rows, so a task that is behind would not catch up with
/// one page for each commit. A step reads further pages for this long.
const STEP_TIME: Duration = Duration::from_millis(100);
/// A step reads no further page once it has changed this many records of its table and its state.
/// [`Run::is_full`] bounds its bytes.
const STEP_RECORDS: usize = 4_096;

/// A stage loads and stores each key once for each page. So where keys repeat, it gets this many pages
/// as one.
const PAGES_IF_KEYS_REPEAT: usize = 4;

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

/// Finds the tasks that are due in one state of a region.
pub(crate) struct DueTasks<'a> {
    state: &'a RegionState,
    catalog: &'a Catalog,
    /// The partitions in which any reader has progress.
    read_partitions: OnceCell<HashSet<PartitionId>>,
}

impl<'a> DueTasks<'a> {
    pub(crate) fn new(state: &'a RegionState, catalog: &'a Catalog) -> Self {
        Self { state, catalog, read_partitions: OnceCell::new() }
    }

    /// Returns `None` if the task has no start marker yet, or nothing to do.
    pub(crate) fn check(&self, task: &Task) -> Option<DueTask> {
        let state = self.state;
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

        if let Some(earlier) = task.follows
            && state
                .progress(earlier)
                .is_none_or(|read| read.lag_rows(state.log(earlier.partition)) > 0)
        {
            return None;
        }
        let mut pending =
            progress.pending(state.log(input.partition)).into_iter().next().unwrap_or_default();
        if task.joined.is_some() {
            pending.end = pending.end.min(clock.released).max(pending.start);
        }
        let must_close = clock.closed < clock.horizon && !reads_copy && input.until.is_none();
        (!pending.is_empty() || must_close).then(|| DueTask {
            task: task.clone(),
            progress,
            clock,
            pending,
            discards_changes: task.output.is_table() && !self.has_reader(task.output_partition()),
        })
    }

    /// A reader that an edit has removed from the catalog still counts while the region has its
    /// progress. If it comes back in that time it resumes from there, and must find no change missing.
    fn has_reader(&self, output: PartitionId) -> bool {
        let collect = || self.state.readers().map(|(_, partition)| partition).collect();
        self.catalog.has_readers(output)
            || self.read_partitions.get_or_init(collect).contains(&output)
    }
}

impl DueTask {
    /// Leaves the rows from `end` on for later. Returns whether any others are left.
    pub(crate) fn stop_at(&mut self, end: u64) -> bool {
        self.pending.end = self.pending.end.min(end);
        !self.pending.is_empty()
    }

    /// Reads the input and runs the stage on it. Nothing changes until the result is committed.
    pub(crate) fn prepare(&self, context: &StepContext) -> Result<PreparedStep> {
        let StepContext { env, leader, catalog } = context;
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
            rejected: None,
        };

        let now_nanos = env.unix_nanos();
        let open_table = |table: &Stream| {
            let partition = PartitionId::new(table.id, input.partition.index);
            leader.table(partition, Some(table.oldest_row_nanos(now_nanos)))
        };
        let table = open_table(output);
        let partition = self.task.state_partition();
        let state = leader.stage_state(partition);
        let joined = joined.as_deref().map(open_table);
        let run_context = RunContext {
            now_nanos,
            reached_nanos: now_nanos,
            closed: self.clock.closed,
            table: &table,
            state: &state,
            joined: joined.as_ref().map(|table| table as _),
        };

        let mut exchanged = RoutedRows::default();
        let is_exchange = output.layout.kind == StreamKind::Exchange;
        let (produced, clock) = match is_exchange {
            true => {
                let produced =
                    self.run_exchange(context, run_context, &state, &mut step, &mut exchanged)?;
                (produced, Clock::default())
            }
            false => self.run_in_place(context, run_context, &mut step)?,
        };

        let RunOutput { rows, table, state, rejected, rows_out, tally } = produced;
        let changed_records = table.len() + state.len();
        let mut builder = AppendBuilder::default();
        set_aside(rejected, &self.task, catalog, now_nanos, &mut builder)?;
        step.rejected = builder.appends.pop();
        builder.add(partition, output.retention_class(), None, &rows, None)?;
        step.effects = (!is_exchange || changed_records > 0).then(|| Effects {
            partition,
            rows: builder.appends.pop(),
            table,
            state,
            clock,
        });
        let command =
            Command::Step { now_nanos, step: Box::new(Step { rows_out, skipped: tally, ..step }) };
        let proposal = Proposal { command, payloads: builder.payloads };
        Ok(PreparedStep { exchanged, proposal, changed_records })
    }

    /// Reads a page of the rows at `positions`.
    fn read_page(
        &self,
        leader: &RegionLeader,
        payloads: &mut Payloads<'_>,
        Range { start, mut end }: Range<u64>,
    ) -> Result<Vec<Chunk>> {
        let Task { input, stage, .. } = &self.task;
        if start + PAGE_ROWS < end {
            end = end.min(leader.batch_at(input.partition, start + PAGE_ROWS - 1)?.positions().end);
        }
        let shape =
            RowShape { schema: &input.stream.layout.schema, added_cells: stage.cells_per_row() };
        payloads.page(&(start..end), shape)
    }

    /// Runs a stage whose output is repartitioned, and adds its rows to `exchanged`.
    ///
    /// Each chunk's rows are sent by themselves, with its end as their producer sequence. A step that is
    /// repeated may read more or fewer chunks, but it sends the same rows under the same sequence.
    fn run_exchange(
        &self,
        StepContext { catalog, leader, .. }: &StepContext,
        mut run_context: RunContext<'_>,
        state: &RecordRange,
        step: &mut Step,
        exchanged: &mut RoutedRows,
    ) -> Result<RunOutput> {
        let task = &self.task;
        let now_nanos = run_context.now_nanos;
        let claim = if Claim::is_needed_by(task) { Claim::read(task, state)? } else { None };
        let mut readable = self.pending.clone();
        let mut earlier_stage = None;
        match claim.as_ref().filter(|claim| claim.end > readable.start) {
            Some(claim) => {
                readable.end = readable.end.min(claim.end);
                run_context.now_nanos = claim.now_nanos;
                if !claim.has_text_of(task) {
                    earlier_stage =
                        catalog.earlier_stage(task, &String::from_utf8_lossy(&claim.text));
                }
            }
            None if Claim::is_needed_by(task) => readable.end = readable.start,
            None => {}
        }

        let source = task.input.partition;
        // This leaves out `copy_for`: a table's copy and its changes must go to the same partition,
        // to stay in order. So must a parent's rows and those of its funnel.
        let first = task.follows.map_or(source, |earlier| earlier.partition);
        let sender = PartitionId::new(first.stream, first.index).to_bytes();
        let stage = earlier_stage.as_ref().unwrap_or(&task.stage);
        let page = self.read_page(leader, &mut leader.payloads(source), readable)?;
        // A step that only claims has unread rows, so none of its state may expire.
        let reached_nanos = page.first().map_or(i64::MIN, |chunk| chunk.arrival_nanos);
        let mut run = Run::new(stage, RunContext { reached_nanos, ..run_context })?;
        for chunk in &page {
            self.process_chunks(stage, &mut run, slice::from_ref(chunk), step)?;
            let producer = ProducerSequence {
                writer: Writer::Stage { source },
                sequence: chunk.end,
                after: 0,
                generation: 0,
                large_integers_as_of: None,
            };
            for (index, rows) in run.route(&sender)? {
                exchanged.add_to(catalog, &task.output, index, &rows, producer)?;
            }
            if run.is_full() {
                break;
            }
        }

        let mut produced = run.finish()?;
        if Claim::is_needed_by(task) {
            let unread = step.positions.end..self.pending.end;
            produced.state.extend(Claim::next(task, claim.as_ref(), unread, now_nanos));
        }
        Ok(produced)
    }

    /// Runs a stage whose output stays in this region. Also returns its new clock.
    fn run_in_place(
        &self,
        StepContext { env, leader, .. }: &StepContext,
        run_context: RunContext<'_>,
        step: &mut Step,
    ) -> Result<(RunOutput, Clock)> {
        let started = env.now();
        let mut payloads = leader.payloads(self.task.input.partition);
        let mut page = self.read_page(leader, &mut payloads, self.pending.clone())?;
        let reached_nanos = page.first().map_or(run_context.now_nanos, |chunk| chunk.arrival_nanos);
        let mut run = Run::new(&self.task.stage, RunContext { reached_nanos, ..run_context })?;
        while self.process_page(&mut run, &page, step)?
            && step.positions.end < self.pending.end
            && run.record_count() < STEP_RECORDS
            && env.elapsed(started) < STEP_TIME
        {
            let rows_read = (step.positions.end - step.positions.start) as usize;
            let keys_repeat = (1..rows_read / PAGES_IF_KEYS_REPEAT).contains(&run.record_count());
            page.clear();
            for _ in 0..if keys_repeat { PAGES_IF_KEYS_REPEAT } else { 1 } {
                let start = page.last().map_or(step.positions.end, |chunk| chunk.end);
                if start < self.pending.end {
                    page.extend(self.read_page(leader, &mut payloads, start..self.pending.end)?);
                }
            }
        }

        let horizon = self.horizon(step);
        let has_closed_all = horizon > self.clock.closed && run.close(horizon)?;
        let closed = if has_closed_all { horizon } else { self.clock.closed };
        step.greatest_time = step.greatest_time.max(run.greatest_time());
        if self.discards_changes {
            run.discard_rows();
        }
        Ok((run.finish()?, Clock { horizon, closed, ..self.clock }))
    }

    /// Gives a page to the run. Returns whether the run has room for more.
    fn process_page(&self, run: &mut Run<'_>, page: &[Chunk], step: &mut Step) -> Result<bool> {
        let Task { stage, input, .. } = &self.task;
        // Chunks are processed together, which is faster. But which rows are dropped as late must not
        // depend on where a page ends, so no chunk may move the horizon past rows of a later one.
        let mut greatest_time = step.greatest_time;
        let mut can_share_horizon = |earlier: &Chunk, later: &Chunk| {
            greatest_time = greatest_time.max(earlier.reaches);
            earlier.reaches.is_none()
                || (!stage.sets_time() && later.least_time >= self.local_horizon(greatest_time))
        };
        let can_go_together = |earlier: &Chunk, later: &Chunk| {
            let has_same_width = || {
                Changes::visible_columns(&earlier.stored) == Changes::visible_columns(&later.stored)
            };
            (!stage.drops_late_rows() || can_share_horizon(earlier, later))
                && (!input.stream.layout.kind.is_hidden() || has_same_width())
        };
        for chunks in page.chunk_by(can_go_together) {
            let took_all = self.process_chunks(stage, run, chunks, step)?;
            if self.discards_changes {
                run.discard_rows();
            }
            if !took_all || run.is_full() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Gives chunks to the run, and moves the step past the rows that it took. Returns whether it
    /// took them all.
    fn process_chunks(
        &self,
        stage: &Stage,
        run: &mut Run<'_>,
        chunks: &[Chunk],
        step: &mut Step,
    ) -> Result<bool> {
        let layout = &self.task.input.stream.layout;
        let read = |chunk: &Chunk| -> Result<Changes> {
            let mut changes = Changes::from_stored(chunk.rows.clone(), &chunk.stored)?;
            if stage.needs_arrivals {
                changes
                    .arrivals
                    .get_or_insert_with(|| vec![chunk.arrival_nanos; chunk.rows.count()]);
            }
            Ok(changes)
        };
        let parts: Vec<_> = chunks.iter().map(read).try_collect()?;
        let mut changes = Changes::concat(&layout.schema, &parts)?;
        changes.rows.offsets = changes.rows.offsets.filter(|_| layout.has_offsets);
        // A funnel's offsets start at 0, and those of the output must go on from its parent's.
        if let Some(first) = self.task.follows.and_then(|earlier| earlier.until) {
            changes.rows.offsets =
                changes.rows.offsets.map(|own| own.unary(|offset| offset + first.cast_signed()));
        }
        let count = changes.count();
        let width = Changes::visible_columns(&chunks[0].stored);
        let taken_rows = run.feed(changes, width, self.horizon(step))?;

        step.positions.end += taken_rows as u64;
        let finished = chunks.iter().take_while(|chunk| chunk.end <= step.positions.end);
        let reached = match stage.sets_time() {
            true => run.greatest_time(),
            false => finished.filter_map(|chunk| chunk.reaches).max(),
        };
        step.greatest_time = step.greatest_time.max(reached);
        Ok(taken_rows == count)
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
            None | Some(WatermarkPolicy::Silence(_)) => i64::MIN,
            Some(policy) => policy.horizon(input.stream.watermark.watermark_at(greatest_time)),
        }
    }
}
