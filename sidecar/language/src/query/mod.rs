//! Queries: which keys they read, and what they do with the rows.

mod range;
mod sort;

use std::{collections::VecDeque, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch},
    datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef},
};
pub use range::KeyRange;
use runnel_model::{Invalid, OFFSET, time::Precision};
use sort::Sort;

use crate::{
    Diagnostic, Layout, Rows, Tally,
    expression::Scope,
    run::RUN_BYTES,
    syntax::{Located, Operator, Query},
    transform::{Projection, Transform, Transforms, is_offset},
};

/// A query, checked against its source. It is given the source's rows a page at a time.
#[derive(Debug)]
pub struct QueryPlan {
    pub keys: KeyRange,
    /// The one partition that can have those keys.
    pub partition: Option<u16>,
    pub schema: SchemaRef,
    steps: Vec<Step>,
    /// The rows that wait before each step, and after the last.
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
    pub fn new(
        query: &Query,
        source: &Layout,
        precision: Precision,
        now_nanos: i64,
    ) -> Result<Self, Diagnostic> {
        let (keys, partition) = range::select(query, source, precision, now_nanos)?;
        let mut scope = Scope::new(source.schema.clone(), source.has_offsets, precision);
        let (mut steps, mut shows_offsets) = (Vec::new(), source.has_offsets);
        for Located { at, value: operator } in &query.operators {
            let transform = match operator {
                Operator::Filter(condition) => Transform::filter(&scope, condition)?,
                Operator::Project(items) => {
                    let projection = Projection::of(&scope, items, *at)?;
                    (scope.schema, shows_offsets) =
                        (projection.schema.clone(), items.iter().any(is_offset));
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
        let (schema, waiting) =
            (Arc::new(ArrowSchema::new(fields)), vec![VecDeque::new(); steps.len() + 1]);
        Ok(Self {
            keys,
            partition,
            schema,
            steps,
            waiting,
            has_input_ended: false,
            shows_offsets,
            now_nanos,
        })
    }

    /// How wide the query makes a row, by which to judge how many to give it at once.
    pub fn cells_per_row(&self) -> usize {
        let cells =
            |step: &Step| if let Step::Transform(it) = step { it.cells_per_row() } else { 0 };
        self.steps.iter().map(cells).sum()
    }

    /// Whether more rows could change the result.
    pub fn wants_input(&self) -> bool {
        !self.has_input_ended
            && self.first_needed_step() == 0
            && self.waiting.iter().all(VecDeque::is_empty)
    }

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

    /// The next of the result, or none if it wants input or has ended. A row that fails ends the query:
    /// unlike a pipeline, it has nowhere to count it.
    pub fn take(&mut self) -> Result<Option<RecordBatch>, Invalid> {
        loop {
            // The last step that has rows goes first, so that few wait at any time.
            let first = self.first_needed_step();
            let next = self
                .waiting
                .iter_mut()
                .enumerate()
                .skip(first)
                .rev()
                .find_map(|(place, it)| Some((place, it.pop_front()?)));
            match next {
                Some((place, rows)) if place == self.steps.len() => {
                    return self.shown(rows).map(Some);
                }
                Some((place, rows)) => self.run(place, rows)?,
                None if (self.has_input_ended || first > 0) && self.end_next_sort(first)? => {}
                None => return Ok(None),
            }
        }
    }

    /// The steps up to a limit that has been reached have nothing more to give.
    fn first_needed_step(&self) -> usize {
        self.steps
            .iter()
            .rposition(|step| matches!(step, Step::Limit { remaining: 0 }))
            .map_or(0, |place| place + 1)
    }

    fn run(&mut self, place: usize, rows: Rows) -> Result<(), Invalid> {
        let output = match &mut self.steps[place] {
            Step::Transform(transforms) => {
                let mut tally = Tally::default();
                let (output, taken) =
                    transforms.run(&rows, self.now_nanos, RUN_BYTES, &mut tally)?;
                tally.last_error.map_or(Ok(()), |cause| Err(Invalid(cause)))?;
                if taken < rows.count() {
                    self.waiting[place].push_front(rows.skip(taken));
                }
                output
            }
            Step::Sort(sort) => return sort.add(&rows, self.now_nanos),
            Step::Limit { remaining } => {
                let taken = (rows.count() as u64).min(*remaining);
                *remaining -= taken;
                rows.slice(0, taken as usize)
            }
        };
        self.waiting[place + 1].push_back(output);
        Ok(())
    }

    /// Says whether any sort had rows left to give.
    fn end_next_sort(&mut self, first: usize) -> Result<bool, Invalid> {
        for (place, step) in self.steps.iter_mut().enumerate().skip(first) {
            if let Step::Sort(sort) = step
                && let Some(rows) = sort.take()?
            {
                self.waiting[place + 1].push_back(rows);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn shown(&self, rows: Rows) -> Result<RecordBatch, Invalid> {
        let offsets =
            rows.offsets.filter(|_| self.shows_offsets).map(|it| Arc::new(it) as ArrayRef);
        let columns = offsets.into_iter().chain(rows.batch.columns().iter().cloned());
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect())?)
    }
}

/// A sort before it then has only so many rows to keep, unless a filter comes between.
fn add_limit(steps: &mut Vec<Step>, count: u64) {
    let keeps_rows = |step: &&mut Step| matches!(step, Step::Transform(it) if !it.filters());
    if let Some(Step::Sort(sort)) = steps.iter_mut().rev().find(|step| !keeps_rows(step)) {
        sort.keep_only(count);
    }
    steps.push(Step::Limit { remaining: count });
}
