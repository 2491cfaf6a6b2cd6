//! Executes a stage.

use std::mem;

use arrow::array::RecordBatch;
use itertools::Itertools;
use runnel_model::{Invalid, invalid, ipc, limits};
use runnel_rows::{
    Action, Changes, Rows, StreamKind,
    state::{Change, Records, StateBuffer, Table},
};
use runnel_stateless::{RUN_BYTES, Refusal, Rejected, Transformed, Transforms};

use crate::{
    budget::AGGREGATED_BYTES,
    context::OperatorContext,
    exchange::{self, Sender},
    expiry::Expiry,
    marks,
    operator::{OperatorInput, StatefulOperator},
    stage::Stage,
    stream_writer,
    tally::SkippedRows,
    timing::watermark_time,
};

/// The estimated size of a row of `_rejected`, apart from the values that it quotes.
const REJECTED_ROW_BYTES: usize = 256;

/// The time and the stored state that a run reads.
#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    pub now_nanos: i64,
    /// The arrival of the first row that is still to be read, or else the present. State expires by
    /// this clock, so that a stage which is behind keeps what its backlog needs.
    pub reached_nanos: i64,
    /// The horizon that earlier runs have [closed](Run::close).
    pub closed: i64,
    /// The table that the stage writes.
    pub table: &'a dyn Table,
    /// The private state of the stage, such as open windows or the buffered rows of a join.
    pub state: &'a dyn Records,
    /// The table of [`Stage::joined_table`], without expired rows.
    pub joined: Option<&'a dyn Records>,
}

/// One execution of a stage, over some rows of one partition.
///
/// A run changes nothing by itself. The caller feeds it rows until it [is full](Self::is_full), and
/// then commits its [`RunOutput`] in one Raft command, together with the new input position.
/// That command is a pipeline *step*. Since position, state and output change together, each row
/// takes effect exactly once. The caller also limits a step's time and its
/// [changed records](Self::record_count), so that no step holds up its region for long.
///
/// A stage that writes to an exchange is the exception: see [`Plan`](crate::Plan).
pub struct Run<'a> {
    stage: &'a Stage,
    joined: Option<&'a dyn Records>,
    context: OperatorContext<'a>,
    output: Vec<Changes>,
    output_bytes: usize,
    rows_out: u64,
    rejected: Vec<Rejected>,
    rejected_bytes: usize,
    greatest_time: Option<i64>,
}

/// The output rows and the writes of a run. They must be committed atomically.
#[derive(Debug)]
pub struct RunOutput {
    /// The rows to append to the output's log, as it stores them.
    pub rows: Rows,
    /// The writes to the output's table.
    pub table: Vec<Change>,
    /// The writes to the stage's private state.
    pub state: Vec<Change>,
    pub rejected: Vec<Rejected>,
    /// The rows that were output, including those that were routed or discarded.
    pub rows_out: u64,
    pub tally: SkippedRows,
}

impl<'a> Run<'a> {
    pub fn new(stage: &'a Stage, context: RunContext<'a>) -> Result<Self, Invalid> {
        let RunContext { now_nanos, reached_nanos, closed, table, state, joined } = context;
        let state = StateBuffer::new(state);
        let expiry = match stage.stateful().and_then(StatefulOperator::late_rule) {
            Some(rule) => Expiry::load(&state, rule, reached_nanos)?,
            None => Expiry::default(),
        };
        let context = OperatorContext {
            now_nanos,
            reached_nanos,
            horizon: closed,
            closed,
            expiry,
            state,
            layout: &stage.layout,
            table: StateBuffer::new(table),
            stored_table: table,
            tally: SkippedRows::default(),
            refusals: Vec::new(),
        };
        Ok(Self {
            stage,
            joined,
            context,
            output: Vec::new(),
            output_bytes: 0,
            rows_out: 0,
            rejected: Vec::new(),
            rejected_bytes: 0,
            greatest_time: None,
        })
    }

    /// Processes a prefix of `input`, and returns its length. That is at least one row, and in a
    /// stage with no stateful operator at least [`CHUNK_ROWS`](crate::CHUNK_ROWS), if there are so
    /// many.
    ///
    /// The rows had only the first `width` of their columns when they were written. `horizon` is from
    /// [`WatermarkPolicy::horizon`](crate::WatermarkPolicy::horizon), and must never decrease.
    pub fn feed(
        &mut self,
        mut input: Changes,
        width: usize,
        horizon: i64,
    ) -> Result<usize, Invalid> {
        let stage = self.stage;
        self.context.horizon = horizon;
        let mut count = match stage.stateful() {
            Some(StatefulOperator::Aggregate(aggregation)) => {
                aggregation.rows_per_run(&input.rows, stage.cells_per_row())
            }
            _ => input.count(),
        };
        marks::add_implied(&mut input, &stage.reads)?;
        // How much an aggregate writes depends on its stored state, so it cannot be known in
        // advance. Try, and halve the batch until it fits.
        loop {
            if count < input.count() {
                input = input.slice(0, count);
            }
            let max_bytes = if count > 1 { AGGREGATED_BYTES } else { limits::ROW_EFFECT_BYTES };
            if let Some(taken) = self.attempt(&input, width, max_bytes)? {
                return Ok(taken);
            }
            if count <= 1 {
                let limit = limits::size(limits::ROW_EFFECT_BYTES);
                let cause = invalid!("the row's aggregates come to more than the limit of {limit}");
                self.reject(&input.rows.batch, vec![Refusal::failed(0, cause)])?;
                return Ok(1);
            }
            count /= 2;
        }
    }

    /// Whether the run has produced as much as one command should hold.
    pub fn is_full(&self) -> bool {
        let OperatorContext { table, state, .. } = &self.context;
        self.output_bytes + self.rejected_bytes + table.bytes + state.bytes >= RUN_BYTES
    }

    /// How many records the run has changed so far.
    pub fn record_count(&self) -> usize {
        self.context.table.change_count() + self.context.state.change_count()
    }

    /// In a stage that [sets the time](Stage::sets_time): where its rows so far move the watermark.
    pub fn greatest_time(&self) -> Option<i64> {
        self.greatest_time
    }

    /// Drops the output rows so far. This is for an output that nobody reads, such as the changes of
    /// a table with no reader.
    pub fn discard_rows(&mut self) {
        self.output_bytes = 0;
        self.output.clear();
    }

    /// Takes the output rows so far, and splits them among the partitions of the stage's exchange.
    /// They still count towards [`Self::is_full`].
    pub fn route(&mut self, sender_partition: &[u8]) -> Result<Vec<(u16, Rows)>, Invalid> {
        let sender = Sender { partition: sender_partition, spreads: self.stage.spreads_sources };
        exchange::route(self.take_output()?, sender, &mut self.context)
    }

    /// Fires the timers before `horizon`, which closes windows. Returns false if some are left for
    /// another run.
    pub fn close(&mut self, horizon: i64) -> Result<bool, Invalid> {
        self.context.horizon = horizon;
        let closed = self.stage.stateful().map(|operator| operator.close(&mut self.context));
        let Some((output, is_all)) = closed.transpose()?.flatten() else { return Ok(true) };
        if is_all {
            self.context.closed = horizon;
        }
        self.emit(output).map(|()| is_all)
    }

    /// Ends the run, and returns what the caller must commit.
    pub fn finish(mut self) -> Result<RunOutput, Invalid> {
        self.sweep()?;
        let layout = &self.stage.layout;
        let mut output = self.take_output()?;
        marks::show_deletions(&mut output, layout)?;
        let OperatorContext { state, table, tally, .. } = self.context;
        Ok(RunOutput {
            rows: output.into_stored()?,
            table: table.into_changes(),
            state: state.into_changes(),
            rejected: self.rejected,
            rows_out: self.rows_out,
            tally,
        })
    }

    /// Returns how many rows were processed, or `None` if an aggregate would write more than
    /// `max_bytes`. In that case nothing has changed.
    fn attempt(
        &mut self,
        input: &Changes,
        width: usize,
        max_bytes: usize,
    ) -> Result<Option<usize>, Invalid> {
        let Stage { before, twin, .. } = self.stage;
        let now_nanos = self.context.now_nanos;
        let Transformed { mut changes, origins, mut taken, mut failures } =
            before.run(input, now_nanos, RUN_BYTES)?;
        if let Some(twin) = twin {
            let mut second = twin.run(&input.slice(0, taken), now_nanos, usize::MAX)?;
            second.changes.scope_ids(b"twin");
            changes = Changes::concat(&self.stage.layout.schema, &[changes, second.changes])?;
            failures.extend(second.failures);
        }
        let Some(operator) = self.stage.stateful() else {
            self.observe_times(before, &changes);
            self.reject(&input.rows.batch, failures)?;
            return self.emit(changes).map(|()| Some(taken));
        };

        // No transform comes before a join in its stage, so the number of rows that the join takes
        // is also the number of input rows taken.
        let width = if before.is_empty() { width } else { usize::MAX };
        let operator_input =
            OperatorInput { changes: &changes, width, max_bytes, joined: self.joined };
        let Some(output) = operator.apply(operator_input, &mut self.context, &mut taken)? else {
            return Ok(None);
        };
        self.observe_times(before, &changes);
        let refusals = self.context.refusals.drain(..);
        failures.extend(
            refusals.map(|refusal| Refusal { row: origins[refusal.row as usize], ..refusal }),
        );
        match operator {
            StatefulOperator::Aggregate(aggregation)
                if before.is_empty() && !failures.is_empty() =>
            {
                self.reject(&aggregation.as_shown(&input.rows.batch)?, failures)?
            }
            _ => self.reject(&input.rows.batch, failures)?,
        }
        self.emit(output).map(|()| Some(taken))
    }

    /// Passes an operator's output through the rest of the stage.
    fn emit(&mut self, mut changes: Changes) -> Result<(), Invalid> {
        if changes.count() == 0 {
            return Ok(());
        }
        let Stage { operator, table, layout, .. } = self.stage;
        if let Some((operator, after)) = operator {
            if matches!(operator, StatefulOperator::Alert(alert) if alert.is_on_silence)
                && !after.sets_time()
            {
                self.greatest_time =
                    self.greatest_time.max(changes.rows.times().iter().copied().max());
            }
            let transformed = after.run(&changes, self.context.now_nanos, usize::MAX)?;
            self.reject(&changes.rows.batch, transformed.failures)?;
            changes = transformed.changes;
            self.observe_times(after, &changes);
        }
        if let Some(table) = table {
            let written = table.write(&changes, &mut self.context)?;
            let refusals = mem::take(&mut self.context.refusals);
            self.reject(&changes.rows.batch, refusals)?;
            changes = written;
        }
        if layout.kind == StreamKind::Stored {
            changes = stream_writer::write(changes, &mut self.context)?;
        }
        let withdrawn =
            changes.marks.iter().flatten().filter(|mark| mark.action == Action::Withdraw);
        self.rows_out += (changes.count() - withdrawn.count()) as u64;
        self.output_bytes += ipc::data_bytes(&changes.rows.batch);
        self.output.push(changes);
        Ok(())
    }

    /// Moves the watermark to the times of `changes`, if `transforms` have set them.
    fn observe_times(&mut self, transforms: &Transforms, changes: &Changes) {
        if transforms.sets_time() {
            let rows = changes.rows.times().iter().enumerate();
            let times = rows.filter(|(row, _)| !changes.mark(*row).action.is_removal()).filter_map(
                |(row, time)| watermark_time(*time, changes.arrival(row, self.context.now_nanos)),
            );
            self.greatest_time = self.greatest_time.max(times.max());
        }
    }

    /// Counts these rows of `batch`, and keeps them for `_rejected`.
    fn reject(&mut self, batch: &RecordBatch, refusals: Vec<Refusal>) -> Result<(), Invalid> {
        if refusals.is_empty() {
            return Ok(());
        }
        let in_order = refusals.into_iter().sorted_by_key(|refusal| refusal.row);
        let (indices, causes): (Vec<u32>, Vec<_>) = in_order
            .dedup_by(|one, other| one.row == other.row)
            .map(|Refusal { row, reason, cause }| {
                (row, (reason, self.context.tally.count(reason, cause)))
            })
            .unzip();
        let rows = Rows::from(batch.clone()).take(&indices)?.batch;
        self.rejected_bytes += 2 * ipc::data_bytes(&rows) + REJECTED_ROW_BYTES * causes.len();
        self.rejected.push(Rejected { rows, causes });
        Ok(())
    }

    fn take_output(&mut self) -> Result<Changes, Invalid> {
        let Stage { layout, passes_arrivals, .. } = self.stage;
        let mut output = Changes::concat(&layout.schema, &mem::take(&mut self.output))?;
        output.rows.offsets = output.rows.offsets.filter(|_| layout.has_offsets);
        output.arrivals = output.arrivals.filter(|_| *passes_arrivals);
        Ok(output)
    }

    /// Notes what has closed, and removes some of the state that is no longer needed.
    fn sweep(&mut self) -> Result<(), Invalid> {
        let Self { stage, context, .. } = self;
        if let Some(operator) = stage.stateful() {
            if let Some(rule) = operator.late_rule() {
                let closed = if rule.drops { context.horizon } else { context.closed };
                context.expiry.save(&mut context.state, rule, closed, context.now_nanos)?;
            }
            operator.sweep(context)?;
        }
        if let Some(table) = &stage.table {
            table.sweep(context)?;
        }
        match stage.layout.kind {
            StreamKind::Exchange => exchange::sweep(context),
            StreamKind::Stored => stream_writer::sweep(context),
            _ => Ok(()),
        }
    }
}
