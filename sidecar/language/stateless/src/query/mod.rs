//! Plans and runs queries: which keys they read, and what they do with the rows.

mod range;
mod sort;

use std::{collections::VecDeque, ops::RangeInclusive, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch},
    datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef},
};
pub use range::KeyRange;
use runnel_expression::Scope;
use runnel_model::{
    Invalid, OFFSET,
    time::{self, Precision},
};
use runnel_rows::{Layout, Rows};
use runnel_syntax::{Diagnostic, Located, Operator, Query};
use sort::Sort;

use crate::{
    budget::RUN_BYTES,
    projection::{Projection, is_offset},
    transform::{Transform, Transformed, Transforms},
};

/// A type-checked query, and its progress.
///
/// The caller reads the source. Until the query [has ended](Self::has_ended), the caller
/// [gives](Self::give) it a page of rows whenever it [wants input](Self::wants_input), and
/// [takes](Self::take) the batches of the result.
#[derive(Debug)]
pub struct QueryPlan {
    /// The keys to read, if the source is a table.
    pub keys: KeyRange,
    /// The partition to read, if only one can hold those keys.
    pub partition: Option<u16>,
    /// The event times outside which no row can reach the result.
    pub times: RangeInclusive<i64>,
    /// The schema of the result.
    pub schema: SchemaRef,
    steps: Vec<Step>,
    /// A queue of rows in front of each step, and one more for the result.
    waiting: Vec<VecDeque<Rows>>,
    has_input_ended: bool,
    shows_offsets: bool,
    now_nanos: i64,
}

#[derive(Debug)]
enum Step {
    Transform(Transforms),
    Sort(Sort),
    Limit { remaining: u64 },
}

impl QueryPlan {
    /// Type-checks a query against its source. `now_nanos` is the value of `now()` throughout it.
    pub fn new(
        query: &Query,
        source: &Layout,
        precision: Precision,
        now_nanos: i64,
    ) -> Result<Self, Diagnostic> {
        let (keys, partition) = range::select(query, source, precision, now_nanos)?;
        let mut scope = Scope::new(source.query_schema(), source.has_offsets, precision);
        let mut steps = Vec::new();
        let mut shows_offsets = source.has_offsets;
        let mut times = time::ALL;
        let mut has_only_filtered = true;
        for Located { at, value: operator } in &query.operators {
            has_only_filtered &= matches!(operator, Operator::Filter(_));
            let transform = match operator {
                Operator::Filter(condition) => Transform::filter(&scope, condition)?,
                Operator::Project(items) => {
                    let projection = Projection::of(&scope, items, *at)?;
                    scope.schema = projection.schema.clone();
                    shows_offsets = items.iter().any(is_offset);
                    Transform::Project(projection)
                }
                Operator::Sort(keys) => {
                    steps.push(Step::Sort(Sort::check(&scope, keys)?));
                    continue;
                }
                Operator::Limit(count) => {
                    add_limit(&mut steps, *count);
                    continue;
                }
                _ => {
                    return Err(Diagnostic::new(
                        *at,
                        "a query takes only filter, project, sort and limit",
                    ));
                }
            };
            if has_only_filtered && let Transform::Filter(condition) = &transform {
                times = time::intersection(&times, &condition.possible_times(now_nanos));
            }
            if !matches!(steps.last(), Some(Step::Transform(_))) {
                steps.push(Step::Transform(Transforms::none(&scope.schema)));
            }
            if let Some(Step::Transform(transforms)) = steps.last_mut() {
                transforms.push(transform);
            }
        }
        let offset = shows_offsets.then(|| Arc::new(Field::new(OFFSET, DataType::Int64, false)));
        let fields: Vec<_> =
            offset.into_iter().chain(scope.schema.arrow().fields().iter().cloned()).collect();
        let schema = Arc::new(ArrowSchema::new(fields));
        let waiting = vec![VecDeque::new(); steps.len() + 1];
        Ok(Self {
            keys,
            partition,
            times,
            schema,
            steps,
            waiting,
            has_input_ended: false,
            shows_offsets,
            now_nanos,
        })
    }

    /// Estimates how many 8-byte cells the query computes for each row. Callers use it to size the
    /// pages that they give.
    pub fn cells_per_row(&self) -> usize {
        let cells = |step: &Step| {
            if let Step::Transform(transforms) = step { transforms.cells_per_row() } else { 0 }
        };
        self.steps.iter().map(cells).sum()
    }

    /// The size of the rows that its sorts have taken in.
    pub fn sort_bytes(&self) -> usize {
        self.steps
            .iter()
            .map(|step| if let Step::Sort(sort) = step { sort.bytes() } else { 0 })
            .sum()
    }

    /// Whether the query has processed all the rows that it was given, and more could change its
    /// result.
    pub fn wants_input(&self) -> bool {
        !self.has_input_ended
            && self.first_needed_step() == 0
            && self.waiting.iter().all(VecDeque::is_empty)
    }

    /// Adds a page of the source's rows. `is_last` marks the end of the source.
    pub fn give(&mut self, rows: Option<Rows>, is_last: bool) {
        self.has_input_ended = is_last;
        self.waiting[0].extend(rows);
    }

    /// Whether the whole result has been taken.
    pub fn has_ended(&self) -> bool {
        let first = self.first_needed_step();
        let holds_rows = |step: &Step| matches!(step, Step::Sort(sort) if !sort.is_empty());
        (self.has_input_ended || first > 0)
            && self.waiting[first..].iter().all(VecDeque::is_empty)
            && !self.steps[first..].iter().any(holds_rows)
    }

    /// Returns the next batch of the result, or `None` if the query wants input or has ended. A row
    /// that fails ends the query with an error, because unlike a pipeline it has no status in which
    /// to count the row.
    pub fn take(&mut self) -> Result<Option<RecordBatch>, Invalid> {
        loop {
            // Run the last step that has input, so that few rows are queued at any time.
            let first = self.first_needed_step();
            let next = self
                .waiting
                .iter_mut()
                .enumerate()
                .skip(first)
                .rev()
                .find_map(|(index, queue)| Some((index, queue.pop_front()?)));
            match next {
                Some((index, rows)) if index == self.steps.len() => {
                    return self.result_batch(rows).map(Some);
                }
                Some((index, rows)) => self.run(index, rows)?,
                None if (self.has_input_ended || first > 0) && self.drain_next_sort(first)? => {}
                None => return Ok(None),
            }
        }
    }

    /// Returns the index of the first step after the last limit that has been reached. The steps
    /// before it can no longer affect the result.
    fn first_needed_step(&self) -> usize {
        self.steps
            .iter()
            .rposition(|step| matches!(step, Step::Limit { remaining: 0 }))
            .map_or(0, |index| index + 1)
    }

    fn run(&mut self, index: usize, rows: Rows) -> Result<(), Invalid> {
        let output = match &mut self.steps[index] {
            Step::Transform(transforms) => {
                let Transformed { changes, taken, failures, .. } =
                    transforms.run(&rows.clone().into(), self.now_nanos, RUN_BYTES)?;
                if let Some(failure) = failures.into_iter().next() {
                    return Err(failure.cause);
                }
                if taken < rows.count() {
                    self.waiting[index].push_front(rows.skip(taken));
                }
                changes.rows
            }
            Step::Sort(sort) => return sort.add(&rows, self.now_nanos),
            Step::Limit { remaining } => {
                let taken = (rows.count() as u64).min(*remaining);
                *remaining -= taken;
                rows.slice(0, taken as usize)
            }
        };
        self.waiting[index + 1].push_back(output);
        Ok(())
    }

    /// Moves one batch out of the first sort that still holds rows, and returns whether there was
    /// one. Call it only when no more input can reach that sort.
    fn drain_next_sort(&mut self, first: usize) -> Result<bool, Invalid> {
        for (index, step) in self.steps.iter_mut().enumerate().skip(first) {
            if let Step::Sort(sort) = step
                && let Some(rows) = sort.take()?
            {
                self.waiting[index + 1].push_back(rows);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn result_batch(&self, rows: Rows) -> Result<RecordBatch, Invalid> {
        let offsets = rows
            .offsets
            .filter(|_| self.shows_offsets)
            .map(|offsets| Arc::new(offsets) as ArrayRef);
        let columns = offsets.into_iter().chain(rows.batch.columns().iter().cloned());
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect())?)
    }
}

/// Adds a limit. A sort before it then needs to keep only its first `count` rows, unless a filter
/// lies between the two.
fn add_limit(steps: &mut Vec<Step>, count: u64) {
    let keeps_rows =
        |step: &&mut Step| matches!(step, Step::Transform(transforms) if !transforms.has_filter());
    if let Some(Step::Sort(sort)) = steps.iter_mut().rev().find(|step| !keeps_rows(step)) {
        sort.keep_only(count);
    }
    steps.push(Step::Limit { remaining: count });
}
