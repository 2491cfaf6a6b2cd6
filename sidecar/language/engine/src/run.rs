use std::collections::HashMap;

use arrow::{
    array::{BooleanArray, RecordBatch, UInt32Array},
    compute::take_record_batch,
};
use bytes::Bytes;
use runnel_model::{Invalid, Name, invalid, ipc, limits};
use runnel_rows::{Rows, row_format};

use crate::{
    aggregate::window,
    budget::{AGGREGATED_BYTES, RUN_BYTES},
    context::OperatorContext,
    operator::StatefulOperator,
    stage::Stage,
    state::{Change, Records, StateBuffer},
    tally::SkippedRows,
};

/// The time and the stored state that a run reads.
#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    pub now_nanos: i64,
    /// The table that the stage writes, without the rows that have expired.
    pub table: &'a dyn Records,
    /// The private state of the stage's operator, such as open windows or the buffered rows of a
    /// join.
    pub state: &'a dyn Records,
    /// The table of [`Stage::joined_table`], also without expired rows.
    pub joined: Option<&'a dyn Records>,
}

/// One execution of a stage, over some rows of one partition.
///
/// A run changes nothing by itself. The caller feeds it rows until it [is full](Self::is_full), and
/// then commits what it has [`RunOutput`] in one Raft command, together with the new input position.
/// That command is a pipeline *step*. Since position, state and output change together, each row
/// takes effect exactly once. The caller also limits a step's time and its
/// [changed records](Self::record_count), so that no step holds up its region for long.
///
/// A stage that writes to an exchange is the exception: see [`Plan`](crate::Plan).
pub struct Run<'a> {
    stage: &'a Stage,
    joined: Option<&'a dyn Records>,
    table: StateBuffer<'a>,
    context: OperatorContext<'a>,
    rows: Vec<Rows>,
    rows_bytes: usize,
}

/// The output rows and the writes of a run. They must be committed atomically.
#[derive(Debug)]
pub struct RunOutput {
    /// The rows to append to the output's log.
    pub rows: Rows,
    /// The writes to the output's table.
    pub table: Vec<Change>,
    /// The writes to the operator's private state.
    pub state: Vec<Change>,
    pub tally: SkippedRows,
}

impl<'a> Run<'a> {
    pub fn new(
        stage: &'a Stage,
        RunContext { now_nanos, table, state, joined }: RunContext<'a>,
    ) -> Self {
        let context = OperatorContext {
            now_nanos,
            state: StateBuffer::new(state),
            tally: SkippedRows::default(),
        };
        Self {
            stage,
            joined,
            table: StateBuffer::new(table),
            context,
            rows: Vec::new(),
            rows_bytes: 0,
        }
    }

    /// Processes a prefix of `rows`, and returns its length. That is at least one row, and in a
    /// stage with no stateful operator at least [`CHUNK_ROWS`](crate::CHUNK_ROWS), if there are so
    /// many.
    ///
    /// `horizon` is from [`WatermarkPolicy::horizon`](crate::WatermarkPolicy::horizon), and must never decrease.
    pub fn feed(&mut self, rows: &Rows, horizon: i64) -> Result<usize, Invalid> {
        let mut count = match &self.stage.operator {
            Some((StatefulOperator::Windowed(_, windows), _)) => {
                window::rows_per_run(windows, rows, self.stage.cells_per_row())
            }
            _ => rows.count(),
        };
        // How much an aggregate writes depends on its stored state, so it cannot be known in
        // advance. Try, and halve the batch until it fits.
        loop {
            let tally = self.context.tally.clone();
            let max_bytes = if count > 1 { AGGREGATED_BYTES } else { limits::ROW_EFFECT_BYTES };
            if let Some(taken) = self.attempt(&rows.slice(0, count), horizon, max_bytes)? {
                return Ok(taken);
            }
            self.context.tally = tally;
            if count == 1 {
                let cause = invalid!(
                    "the row's aggregates come to more than the limit of {}",
                    limits::size(limits::ROW_EFFECT_BYTES)
                );
                self.context.tally.record_failure(cause);
                return Ok(1);
            }
            count /= 2;
        }
    }

    /// Returns how many rows were processed, or `None` if an aggregate would write more than
    /// `max_bytes`. In that case only the tally has changed.
    fn attempt(
        &mut self,
        rows: &Rows,
        horizon: i64,
        max_bytes: usize,
    ) -> Result<Option<usize>, Invalid> {
        let Self { stage, context, .. } = self;
        // No transform comes before a join in its stage, so the number of rows that the join takes
        // is also the number of input rows taken.
        let (rows, mut taken) =
            stage.before.run(rows, context.now_nanos, RUN_BYTES, &mut context.tally)?;
        let Some((operator, _)) = &stage.operator else {
            return self.emit(rows).map(|()| Some(taken));
        };
        let output = match operator {
            StatefulOperator::Table(aggregation) => aggregation.update(
                &rows.batch,
                &mut self.table,
                context.now_nanos,
                max_bytes,
                &mut context.tally,
            )?,
            StatefulOperator::Running(aggregation) => aggregation.update(
                &rows.batch,
                &mut context.state,
                context.now_nanos,
                max_bytes,
                &mut context.tally,
            )?,
            StatefulOperator::Windowed(aggregation, windows) => {
                aggregation.add_to_windows(&rows, windows, horizon, max_bytes, context)?
            }
            StatefulOperator::Lookup(join) => {
                let table = self.joined.ok_or_else(|| invalid!("the joined table is missing"))?;
                Some(join.join(&rows.batch, table, &mut taken)?)
            }
            StatefulOperator::Interval(join) => {
                Some(join.join(&rows, horizon, context, &mut taken)?)
            }
        };
        output.map(|output| self.emit(output.into()).map(|()| taken)).transpose()
    }

    /// Whether the run has produced as much as one command should hold.
    pub fn is_full(&self) -> bool {
        self.rows_bytes + self.table.bytes + self.context.state.bytes >= RUN_BYTES
    }

    /// How many records the run has changed so far.
    pub fn record_count(&self) -> usize {
        self.table.change_count() + self.context.state.change_count()
    }

    /// Drops the output rows so far, and returns their number. This is for an output that nobody
    /// reads, such as the changes of a table with no reader.
    pub fn discard_rows(&mut self) -> usize {
        self.rows_bytes = 0;
        self.rows.drain(..).map(|rows| rows.count()).sum()
    }

    /// Closes the windows and expires the join rows that lie before `horizon`. Returns false if
    /// some are left for another run.
    pub fn close(&mut self, horizon: i64) -> Result<bool, Invalid> {
        let (output, is_all) = match &self.stage.operator {
            Some((StatefulOperator::Windowed(aggregation, _), _)) => {
                aggregation.close_windows(horizon, &mut self.context.state)?
            }
            Some((StatefulOperator::Interval(join), _)) => {
                join.expire(horizon, &mut self.context.state)?
            }
            _ => return Ok(true),
        };
        self.emit(output.into()).map(|()| is_all)
    }

    /// Ends the run, and returns what the caller must commit.
    pub fn finish(self) -> Result<RunOutput, Invalid> {
        let OperatorContext { state, tally, .. } = self.context;
        let layout = &self.stage.layout;
        let mut rows = Rows::concat(&layout.schema, &self.rows)?;
        rows.offsets = rows.offsets.filter(|_| layout.has_offsets);
        Ok(RunOutput { rows, table: self.table.into_changes(), state: state.into_changes(), tally })
    }

    /// Passes an operator's output through the rest of the stage.
    fn emit(&mut self, mut rows: Rows) -> Result<(), Invalid> {
        if let Some((_, after)) = &self.stage.operator {
            (rows, _) =
                after.run(&rows, self.context.now_nanos, usize::MAX, &mut self.context.tally)?;
        }
        if let Some(key) = &self.stage.upsert_key {
            rows = self.upsert(key, rows.batch)?;
        }
        self.rows_bytes += ipc::data_bytes(&rows.batch);
        self.rows.push(rows);
        Ok(())
    }

    /// Writes the last row of each key to the table. Returns all the rows, except those whose key
    /// is too long, which fail.
    fn upsert(&mut self, key: &[Name], batch: RecordBatch) -> Result<Rows, Invalid> {
        let keys = row_format::keys(&batch, key)?;
        // This map's order is random, but does not show: each key is put once, and the table's
        // buffer sorts its changes by key.
        let mut last_rows = HashMap::with_hasher(ahash::RandomState::new());
        let fits = (0_u32..).zip(keys.iter()).map(|(row, key)| {
            let outcome = row_format::check_key(key).map(|()| last_rows.insert(key, row));
            outcome.map_err(|cause| self.context.tally.record_failure(cause)).is_ok()
        });
        let fits: BooleanArray = fits.collect();
        let (keys, rows): (Vec<&[u8]>, Vec<u32>) = last_rows.into_iter().unzip();
        let last = take_record_batch(&batch, &UInt32Array::from(rows))?;
        for (key, value) in
            keys.into_iter().zip(row_format::values(&last, &[], self.context.now_nanos)?)
        {
            self.table.put(Bytes::copy_from_slice(key), value);
        }
        Rows::from(batch).filter(&fits)
    }
}
