//! What an `aggregate` computes, and where it keeps the result.

use std::{sync::Arc, time::Duration};

use arrow::{
    array::{ArrayRef, RecordBatch},
    datatypes::Schema as ArrowSchema,
};
use runnel_accumulator::Measure;
use runnel_model::{Invalid, Name, Schema, ipc};
use runnel_rows::{Mutability, Rows};
use runnel_stateless::RUN_BYTES;

use crate::{expiry::LateRule, grid::Grid};

/// The estimated size of a record, apart from the values in it.
const RECORD_BYTES: usize = 64;

/// A type-checked `aggregate`.
#[derive(Debug, Clone)]
pub(crate) struct Aggregation {
    /// The input's columns: `event_time`, the keys, then each aggregate's argument.
    pub(crate) input: Schema,
    /// The output's columns: `event_time`, the window's bounds if they were asked for, the keys,
    /// then the aggregates.
    pub(crate) schema: Schema,
    pub(crate) key: Vec<Name>,
    /// The greatest event time, and then the aggregates.
    pub(super) measures: Vec<Measure>,
    /// The input columns that a rejected row shows, under the names that the user knows them by.
    pub(super) shown: Vec<(usize, Name)>,
    pub(crate) windows: Option<Windowing>,
    pub(crate) storage: Storage,
    pub(crate) retention: Option<Duration>,
    pub(crate) late: LateRule,
    /// Whether a closed window's state expires after `correct_for`, even if the table has its row.
    pub(super) state_grows: bool,
    pub(super) reads: Mutability,
}

#[derive(Debug, Clone)]
pub(crate) struct Windowing {
    pub(crate) grid: Grid,
    pub(crate) lateness: i64,
    pub(crate) has_columns: bool,
}

/// Which of the output rows the table keeps.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Storage {
    EveryGroup,
    NewestWindow,
    NoTable,
}

impl Aggregation {
    /// Estimates how many of `rows` fit in one run, so that most runs need no second attempt.
    pub(crate) fn rows_per_run(&self, rows: &Rows, added_cells: usize) -> usize {
        let Some(Windowing { grid, .. }) = &self.windows else { return rows.count() };
        let row_bytes =
            ipc::data_bytes(&rows.batch) / rows.count().max(1) + added_cells * 8 + RECORD_BYTES;
        (2 * RUN_BYTES / row_bytes / grid.per_row()).max(1).min(rows.count())
    }

    /// Turns input rows into what a user would recognise in `_rejected`.
    pub(crate) fn as_shown(&self, input: &RecordBatch) -> Result<RecordBatch, Invalid> {
        let field = |(index, name): &(usize, Name)| {
            input.schema_ref().field(*index).clone().with_name(&**name)
        };
        let schema = ArrowSchema::new(self.shown.iter().map(field).collect::<Vec<_>>());
        let columns = self.shown.iter().map(|(index, _)| input.column(*index).clone());
        Ok(RecordBatch::try_new(Arc::new(schema), columns.collect())?)
    }

    /// The index of the input column that a measure reads.
    pub(super) fn argument(&self, measure: usize) -> usize {
        if measure == 0 { 0 } else { self.key.len() + measure }
    }

    pub(super) fn key_columns<'a>(&self, input: &'a RecordBatch) -> &'a [ArrayRef] {
        &input.columns()[1..=self.key.len()]
    }
}
