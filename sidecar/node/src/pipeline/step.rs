//! Working out one step of one task. All of it blocks.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use runnel_consensus::Proposal;
use runnel_language::{Produced, Rows, Run, StreamKind, Surroundings, Tally};
use runnel_model::{PartitionId, ipc, time};

use crate::{
    catalog::{Catalog, Stream, Task},
    error::Result,
    region::{
        Clock, Command, Effects, Outgoing, Piece, Progress, RegionLeader, Routed, Shape, Stamp,
        State, Step, Writer,
    },
};

/// A page takes no further batch once it has so many rows, each of which may become a record.
const PAGE_ROWS: u64 = 8_192;
/// A step's commit queues behind the writers' rows, so a stage that is behind reads on for this long,
/// or until it has changed so many records.
const STEP_TIME: Duration = Duration::from_millis(100);
const STEP_RECORDS: usize = 4_096;
/// A step takes no further piece for an exchange once it has made so much.
const EXCHANGED_BYTES: usize = 4 << 20;

/// A task that has rows to read, or windows to close.
pub(super) struct Due {
    pub(super) task: Task,
    progress: Arc<Progress>,
    clock: Clock,
    pending: Range<u64>,
    /// Whether the output is a table whose changes would be removed unread.
    is_unread: bool,
}

/// A step that has been computed but not committed.
pub(super) struct Prepared {
    pub(super) exchanged: Routed,
    pub(super) step: Proposal<Command>,
    /// How many it changes.
    pub(super) records: usize,
}

impl Due {
    pub(super) fn of(task: &Task, state: &State, catalog: &Catalog) -> Option<Self> {
        let (input, progress, clock) =
            (&task.input, state.progress(&task.input)?, state.clock(task.home()));
        // A table's changes come after its copy.
        let copy = input.partition.copy_for(input.reader);
        if copy != input.partition
            && state
                .find_progress(input.reader, copy)
                .is_some_and(|it| it.lag_rows(state.log(copy)) > 0)
        {
            return None;
        }
        let mut pending =
            progress.pending(state.log(input.partition)).into_iter().next().unwrap_or_default();
        if task.joined.is_some() {
            pending.end = pending.end.min(clock.released).max(pending.start);
        }
        // A reader that an edit has taken away goes on from its progress if it is back before that is forgotten.
        let is_unread = || {
            task.output.is_table()
                && !state.readers().any(|(_, partition)| partition == task.home())
                && !catalog.has_readers(task.home())
        };
        let must_close = clock.closed < clock.horizon && copy != input.partition;
        (!pending.is_empty() || must_close).then(|| Self {
            task: task.clone(),
            progress,
            clock,
            pending,
            is_unread: is_unread(),
        })
    }

    pub(super) fn prepare(&self, leader: &RegionLeader) -> Result<Prepared> {
        let Task { input, output, joined, .. } = &self.task;
        let mut step = Step {
            reader: input.reader,
            input: input.partition,
            number: self.progress.steps + 1,
            positions: self.pending.start..self.pending.start,
            greatest_time: self.progress.greatest_time,
            effects: None,
            rows_out: 0,
            tally: Tally::default(),
        };
        let now_nanos = time::now();
        let rows_of = |table: &Stream| {
            leader.table(
                PartitionId::new(table.id, input.partition.index),
                Some(table.oldest_row_nanos(now_nanos)),
            )
        };
        let (table, state, joined) =
            (rows_of(output), leader.stage_state(self.task.home()), joined.as_deref().map(rows_of));
        let surroundings = Surroundings {
            now_nanos,
            table: &table,
            state: &state,
            joined: joined.as_ref().map(|it| it as _),
        };
        let (exchanged, payloads) = match output.layout.kind {
            StreamKind::Exchange => (self.exchange(leader, surroundings, &mut step)?, Vec::new()),
            _ => (Routed::default(), self.work(leader, surroundings, &mut step)?.payloads),
        };
        let records = step.effects.as_ref().map_or(0, |it| it.table.len() + it.state.len());
        Ok(Prepared {
            records,
            exchanged,
            step: Proposal { command: Command::Step { now_nanos, step: Box::new(step) }, payloads },
        })
    }

    /// The next of the pending rows.
    fn page(&self, leader: &RegionLeader, start: u64) -> Result<Vec<Piece>> {
        let (Task { input, stage, .. }, mut end) = (&self.task, self.pending.end);
        if start + PAGE_ROWS < end {
            end = end.min(leader.batch_at(input.partition, start + PAGE_ROWS - 1)?.positions().end);
        }
        let shape =
            Shape { schema: &input.stream.layout.schema, added_cells: stage.cells_per_row() };
        leader.page(input.partition, &(start..end), shape)
    }

    /// One piece at a time, since a repeat must have the same rows under the same stamp.
    fn exchange(
        &self,
        leader: &RegionLeader,
        surroundings: Surroundings<'_>,
        step: &mut Step,
    ) -> Result<Routed> {
        let (mut routed, catalog, source) =
            (Routed::default(), leader.node.catalog.state(), self.task.input.partition);
        // A table's copy and its changes must go the same way, to stay in order.
        let origin = PartitionId::new(source.stream, source.index).to_bytes();
        let affinity = if self.task.stage.spreads_sources { &origin[..] } else { &[] };
        let mut bytes = 0;
        for piece in self.page(leader, step.positions.end)?.chunks(1) {
            let mut run = Run::new(&self.task.stage, surroundings);
            self.feed(&mut run, piece, step)?;
            let Produced { rows, .. } = finish(run, step)?;
            let stamp =
                |_| Stamp { writer: Writer::Stage { source }, sequence: piece[0].end, after: 0 };
            routed.add(&catalog, &self.task.output, &rows.batch, affinity, None, stamp)?;
            bytes += ipc::data_bytes(&rows.batch);
            if bytes >= EXCHANGED_BYTES {
                break;
            }
        }
        Ok(routed)
    }

    fn work(
        &self,
        leader: &RegionLeader,
        surroundings: Surroundings<'_>,
        step: &mut Step,
    ) -> Result<Outgoing> {
        let (mut run, started) = (Run::new(&self.task.stage, surroundings), Instant::now());
        while self.feed_page(&mut run, &self.page(leader, step.positions.end)?, step)?
            && step.positions.end < self.pending.end
            && run.record_count() < STEP_RECORDS
            && started.elapsed() < STEP_TIME
        {}
        let horizon = self.horizon(step);
        let closed = if horizon > self.clock.closed && run.close(horizon)? {
            horizon
        } else {
            self.clock.closed
        };
        let Produced { rows, table, state, .. } = finish(run, step)?;
        let (mut outgoing, partition) = (Outgoing::default(), self.task.home());
        outgoing.add(partition, self.task.output.retention_class(), None, &rows, None)?;
        let clock = Clock { horizon, closed, ..self.clock };
        step.effects =
            Some(Effects { partition, rows: outgoing.appends.pop(), table, state, clock });
        Ok(outgoing)
    }

    /// Says whether the run could take more.
    fn feed_page(&self, run: &mut Run<'_>, page: &[Piece], step: &mut Step) -> Result<bool> {
        let mut greatest_time = step.greatest_time;
        // Rows go in together, unless the ones before them may have made some of them late.
        let are_judged_alike = |earlier: &Piece, later: &Piece| {
            greatest_time = greatest_time.max(earlier.reaches);
            earlier.reaches.is_none() || later.least_time >= self.own_horizon(greatest_time)
        };
        for pieces in page.chunk_by(are_judged_alike) {
            let took_all = self.feed(run, pieces, step)?;
            if self.is_unread {
                step.rows_out += run.discard_rows() as u64;
            }
            if !took_all || run.is_full() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Says whether the run took all of `pieces`.
    fn feed(&self, run: &mut Run<'_>, pieces: &[Piece], step: &mut Step) -> Result<bool> {
        let layout = &self.task.input.stream.layout;
        let mut rows = Rows::concat(&layout.schema, pieces.iter().map(|piece| &piece.rows))?;
        rows.offsets = rows.offsets.filter(|_| layout.has_offsets);
        let taken = run.feed(&rows, self.horizon(step))?;
        step.positions.end += taken as u64;
        let read = pieces.iter().take_while(|piece| piece.end <= step.positions.end);
        step.greatest_time =
            read.fold(step.greatest_time, |greatest, piece| greatest.max(piece.reaches));
        Ok(taken == rows.count())
    }

    fn horizon(&self, step: &Step) -> i64 {
        self.clock.horizon.max(self.own_horizon(step.greatest_time))
    }

    /// The only partition of a source needs no word from the others. Which of its rows are late then
    /// follows from their order alone.
    fn own_horizon(&self, greatest_time: Option<i64>) -> i64 {
        let Task { input, stage, reads_source, .. } = &self.task;
        let is_alone = *reads_source
            && input.stream.layout.partitioning.count == 1
            && !input.stream.is_table();
        let timing = stage.timing().filter(|_| is_alone);
        timing
            .map_or(i64::MIN, |timing| timing.horizon(input.stream.watermark.behind(greatest_time)))
    }
}

fn finish(run: Run<'_>, step: &mut Step) -> Result<Produced> {
    let produced = run.finish()?;
    step.rows_out += produced.rows.count() as u64;
    step.tally.add(&produced.tally);
    Ok(produced)
}
