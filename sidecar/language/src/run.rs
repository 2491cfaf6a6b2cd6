use std::collections::HashMap;

use arrow::{
    array::{BooleanArray, RecordBatch, UInt32Array},
    compute::take_record_batch,
};
use bytes::Bytes;
use runnel_model::{Invalid, Name, invalid, ipc, limits};

use crate::{Change, Records, Rows, Stage, Tally, memory::Memory, stage::Stateful, table};

/// A run takes no more rows once it has made about this much, since all of it commits as one command.
pub(crate) const RUN_BYTES: usize = 4 << 20;

/// More, so that an ordinary batch updates each of its keys only once.
const AGGREGATED_BYTES: usize = 4 * RUN_BYTES;

/// What a run can see beside its rows.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub now_nanos: i64,
    /// The output's table, without the rows that have expired.
    pub table: &'a dyn Records,
    pub state: &'a dyn Records,
    /// Likewise the table of [`Stage::joined_table`].
    pub joined: Option<&'a dyn Records>,
}

/// A stage at work on one partition.
pub struct Run<'a> {
    stage: &'a Stage,
    joined: Option<&'a dyn Records>,
    table: Memory<'a>,
    work: Work<'a>,
    rows: Vec<Rows>,
    rows_bytes: usize,
}

/// What a stateful operator has to hand.
pub(crate) struct Work<'a> {
    pub(crate) now_nanos: i64,
    pub(crate) state: Memory<'a>,
    pub(crate) tally: Tally,
}

/// All that a run has made. It must commit as a whole.
#[derive(Debug)]
pub struct Produced {
    /// What the output's readers see.
    pub rows: Rows,
    pub table: Vec<Change>,
    pub state: Vec<Change>,
    pub tally: Tally,
}

impl<'a> Run<'a> {
    pub fn new(
        stage: &'a Stage,
        Surroundings { now_nanos, table, state, joined }: Surroundings<'a>,
    ) -> Self {
        let work = Work { now_nanos, state: Memory::new(state), tally: Tally::default() };
        Self { stage, joined, table: Memory::new(table), work, rows: Vec::new(), rows_bytes: 0 }
    }

    /// Takes the first of `rows`, and says how many: at least one, and in a stage that only transforms, at
    /// least [`CHUNK_ROWS`](crate::CHUNK_ROWS). `horizon` must never go back.
    pub fn feed(&mut self, rows: &Rows, horizon: i64) -> Result<usize, Invalid> {
        let mut count = match &self.stage.operator {
            Some((Stateful::Windowed(_, windows), _)) => {
                windows.rows_per_run(rows, self.stage.cells_per_row())
            }
            _ => rows.count(),
        };
        // What an aggregate writes depends on what it has stored, so only trying can tell.
        loop {
            let tally = self.work.tally.clone();
            let most_bytes = if count > 1 { AGGREGATED_BYTES } else { limits::ROW_EFFECT_BYTES };
            if let Some(taken) = self.attempt(&rows.slice(0, count), horizon, most_bytes)? {
                return Ok(taken);
            }
            self.work.tally = tally;
            if count == 1 {
                self.work
                    .tally
                    .fail(invalid!("the row's aggregates come to more than the limit of 32 MiB"));
                return Ok(1);
            }
            count /= 2;
        }
    }

    fn attempt(
        &mut self,
        rows: &Rows,
        horizon: i64,
        most_bytes: usize,
    ) -> Result<Option<usize>, Invalid> {
        let Self { stage, work, .. } = self;
        // A join's stage begins with the join, so the rows that it takes are the stage's.
        let (rows, mut taken) =
            stage.before.run(rows, work.now_nanos, RUN_BYTES, &mut work.tally)?;
        let Some((operator, _)) = &stage.operator else {
            return self.emit(rows).map(|()| Some(taken));
        };
        let output = match operator {
            Stateful::Table(it) => it.update(
                &rows.batch,
                &mut self.table,
                work.now_nanos,
                most_bytes,
                &mut work.tally,
            )?,
            Stateful::Running(it) => it.update(
                &rows.batch,
                &mut work.state,
                work.now_nanos,
                most_bytes,
                &mut work.tally,
            )?,
            Stateful::Windowed(it, windows) => {
                it.add_to_windows(&rows, windows, horizon, most_bytes, work)?
            }
            Stateful::Lookup(it) => {
                let table = self.joined.ok_or_else(|| invalid!("the joined table is missing"))?;
                Some(it.meet(&rows.batch, table, &mut taken)?)
            }
            Stateful::Interval(it) => Some(it.meet(&rows, horizon, work, &mut taken)?),
        };
        output.map(|output| self.emit(output.into()).map(|()| taken)).transpose()
    }

    pub fn is_full(&self) -> bool {
        self.rows_bytes + self.table.bytes + self.work.state.bytes >= RUN_BYTES
    }

    /// How many records it has changed so far.
    pub fn record_count(&self) -> usize {
        self.table.change_count() + self.work.state.change_count()
    }

    /// Drops the rows made so far, for an output that nobody reads, and says how many they were.
    pub fn discard_rows(&mut self) -> usize {
        self.rows_bytes = 0;
        self.rows.drain(..).map(|rows| rows.count()).sum()
    }

    /// Lets go of the state before `horizon`, and says whether that was all of it.
    pub fn close(&mut self, horizon: i64) -> Result<bool, Invalid> {
        let (output, is_all) = match &self.stage.operator {
            Some((Stateful::Windowed(it, _), _)) => {
                it.close_windows(horizon, &mut self.work.state)?
            }
            Some((Stateful::Interval(it), _)) => it.expire(horizon, &mut self.work.state)?,
            _ => return Ok(true),
        };
        self.emit(output.into()).map(|()| is_all)
    }

    pub fn finish(self) -> Result<Produced, Invalid> {
        let (Work { state, tally, .. }, layout) = (self.work, &self.stage.layout);
        let mut rows = Rows::concat(&layout.schema, &self.rows)?;
        rows.offsets = rows.offsets.filter(|_| layout.has_offsets);
        Ok(Produced { rows, table: self.table.into_changes(), state: state.into_changes(), tally })
    }

    fn emit(&mut self, mut rows: Rows) -> Result<(), Invalid> {
        if let Some((_, after)) = &self.stage.operator {
            (rows, _) = after.run(&rows, self.work.now_nanos, usize::MAX, &mut self.work.tally)?;
        }
        if let Some(key) = &self.stage.keeps_last_by {
            rows = self.keep_last(key, rows.batch)?;
        }
        self.rows_bytes += ipc::data_bytes(&rows.batch);
        self.rows.push(rows);
        Ok(())
    }

    /// Stores the last row of each key, and returns every row whose key fits.
    fn keep_last(&mut self, key: &[Name], batch: RecordBatch) -> Result<Rows, Invalid> {
        let keys = table::keys(&batch, key)?;
        let mut last_rows = HashMap::with_hasher(ahash::RandomState::new());
        let fits = (0_u32..).zip(keys.iter()).map(|(row, key)| {
            let outcome = table::check_key(key).map(|()| last_rows.insert(key, row));
            outcome.map_err(|cause| self.work.tally.fail(cause)).is_ok()
        });
        let fits: BooleanArray = fits.collect();
        let (keys, rows): (Vec<&[u8]>, Vec<u32>) = last_rows.into_iter().unzip();
        let last = take_record_batch(&batch, &UInt32Array::from(rows))?;
        for (key, value) in keys.into_iter().zip(table::values(&last, &[], self.work.now_nanos)?) {
            self.table.put(Bytes::copy_from_slice(key), value);
        }
        Rows::from(batch).filter(&fits)
    }
}
