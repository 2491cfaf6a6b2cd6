use std::{collections::BinaryHeap, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch},
    compute::SortOptions,
    row::{RowConverter, SortField},
};
use runnel_model::{ColumnType, Invalid, Schema, invalid, limits, unsigned_zero};

use crate::{
    CHUNK_ROWS, Diagnostic, Rows,
    diagnostic::Locate,
    expression::{Frame, Scope, Typed, evaluate_all},
    run::RUN_BYTES,
    syntax::SortKey,
    table,
};

/// Holds rows in Arrow's row format, under their keys. Equal ones stay in the order they came in.
#[derive(Debug)]
pub(super) struct Sort {
    schema: Schema,
    has_offsets: bool,
    keys: Vec<Typed>,
    converter: RowConverter,
    most_rows: u64,
    /// The last in order is on top, to be dropped if there are too many.
    held: BinaryHeap<Held>,
    /// Once the input has ended: the rows still to be given, the next one last.
    sorted: Vec<Held>,
    rows_seen: u64,
    bytes: usize,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Held {
    key: Box<[u8]>,
    number: u64,
    row: Box<[u8]>,
}

impl Held {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.key.len() + self.row.len()
    }
}

impl Sort {
    pub(super) fn check(scope: &Scope, by: &[SortKey]) -> Result<Self, Diagnostic> {
        let keys = by.iter().map(|key| scope.check(&key.expr)).collect::<Result<Vec<_>, _>>()?;
        let fields =
            keys.iter().zip(by).map(|(typed, &SortKey { is_descending: descending, .. })| {
                SortField::new_with_options(
                    typed.kind.arrow(),
                    SortOptions { descending, nulls_first: !descending },
                )
            });
        Ok(Self {
            schema: scope.schema.clone(),
            has_offsets: scope.has_offsets,
            converter: RowConverter::new(fields.collect()).at(by[0].expr.at)?,
            keys,
            most_rows: u64::MAX,
            held: BinaryHeap::new(),
            sorted: Vec::new(),
            rows_seen: 0,
            bytes: 0,
        })
    }

    pub(super) fn keep_only(&mut self, rows: u64) {
        self.most_rows = rows;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty() && self.sorted.is_empty()
    }

    pub(super) fn add(&mut self, rows: &Rows, now_nanos: i64) -> Result<(), Invalid> {
        let keys = match evaluate_all(&self.keys, &Frame::new(rows, now_nanos)) {
            // The keys may only have been too large together.
            Err(_) if rows.count() > 1 => {
                self.add(&rows.slice(0, rows.count() / 2), now_nanos)?;
                return self.add(&rows.skip(rows.count() / 2), now_nanos);
            }
            Err(_) if rows.count() == 0 => return Ok(()),
            keys => self
                .converter
                .convert_columns(&keys?.iter().map(unsigned_zero).collect::<Vec<_>>())?,
        };
        let offsets = rows
            .offsets
            .iter()
            .filter(|_| self.has_offsets)
            .map(|it| Arc::new(it.clone()) as ArrayRef);
        let columns: Vec<_> = rows.batch.columns().iter().cloned().chain(offsets).collect();
        for (key, row) in keys.iter().zip(table::encode(&columns, rows.count())?) {
            let is_full = self.held.len() as u64 >= self.most_rows;
            if is_full && self.held.peek().is_none_or(|last| key.data() >= &*last.key) {
                continue;
            }
            let dropped = if is_full { self.held.pop() } else { None };
            let held = Held { key: key.data().into(), number: self.rows_seen, row: row[..].into() };
            self.bytes = self.bytes + held.bytes() - dropped.map_or(0, |it| it.bytes());
            self.rows_seen += 1;
            self.held.push(held);
        }
        match self.bytes <= limits::SORT_BYTES {
            true => Ok(()),
            false => Err(invalid!(
                "the rows to sort are over the limit of 64 MiB; filter or project them first, or follow the sort with a limit"
            )),
        }
    }

    /// The next rows in order. None may be added afterwards.
    pub(super) fn take(&mut self) -> Result<Option<Rows>, Invalid> {
        if !self.held.is_empty() {
            self.sorted = std::mem::take(&mut self.held).into_vec();
            self.sorted.sort_unstable_by(|one, other| other.cmp(one));
        }
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while rows.len() < CHUNK_ROWS
            && bytes < RUN_BYTES
            && let Some(held) = self.sorted.pop()
        {
            bytes += held.bytes();
            rows.push(held.row);
        }
        if rows.is_empty() {
            // Several sorts in a row each have the whole budget, so this one's must be given back.
            self.sorted = Vec::new();
            return Ok(None);
        }
        let mut columns = table::decode(
            self.schema.kinds().chain(self.has_offsets.then_some(ColumnType::Int64)),
            &rows,
        )?;
        let offsets = columns.pop_if(|_| self.has_offsets).map(|it| it.as_primitive().clone());
        Ok(Some(Rows {
            batch: RecordBatch::try_new(self.schema.arrow().clone(), columns)?,
            offsets,
        }))
    }
}
