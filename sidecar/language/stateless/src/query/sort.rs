use std::{collections::BinaryHeap, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch},
    compute::SortOptions,
    row::{RowConverter, SortField},
};
use runnel_expression::{Frame, Scope, TypedExpr, evaluate_all};
use runnel_model::{ColumnType, Invalid, Schema, comparable, invalid, limits};
use runnel_rows::{Rows, row_format};
use runnel_syntax::{Diagnostic, Locate, SortKey};

use crate::budget::{CHUNK_ROWS, RUN_BYTES};

/// A stable sort in memory. Keys and rows are held in Arrow's row format, so keys compare as bytes.
#[derive(Debug)]
pub(super) struct Sort {
    schema: Schema,
    has_offsets: bool,
    keys: Vec<TypedExpr>,
    converter: RowConverter,
    max_rows: u64,
    /// A max-heap, so that the row that sorts last is the one dropped when there are more than
    /// `max_rows`.
    held: BinaryHeap<SortEntry>,
    /// Once the input has ended, the rows that are still to be output, in reverse order.
    sorted: Vec<SortEntry>,
    rows_seen: u64,
    bytes: usize,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct SortEntry {
    key: Box<[u8]>,
    /// The row's position in the input, which breaks ties.
    number: u64,
    row: Box<[u8]>,
}

impl SortEntry {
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
            max_rows: u64::MAX,
            held: BinaryHeap::new(),
            sorted: Vec::new(),
            rows_seen: 0,
            bytes: 0,
        })
    }

    pub(super) fn keep_only(&mut self, rows: u64) {
        self.max_rows = rows;
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty() && self.sorted.is_empty()
    }

    pub(super) fn add(&mut self, rows: &Rows, now_nanos: i64) -> Result<(), Invalid> {
        let keys = match evaluate_all(&self.keys, &Frame::new(rows, now_nanos)) {
            // The keys may have failed only for their total size, so try each half.
            Err(_) if rows.count() > 1 => {
                self.add(&rows.slice(0, rows.count() / 2), now_nanos)?;
                return self.add(&rows.skip(rows.count() / 2), now_nanos);
            }
            Err(_) if rows.count() == 0 => return Ok(()),
            keys => self
                .converter
                .convert_columns(&keys?.iter().map(comparable).collect::<Result<Vec<_>, _>>()?)?,
        };
        let offsets = rows
            .offsets
            .iter()
            .filter(|_| self.has_offsets)
            .map(|offsets| Arc::new(offsets.clone()) as ArrayRef);
        let columns: Vec<_> = rows.batch.columns().iter().cloned().chain(offsets).collect();
        for (key, row) in keys.iter().zip(row_format::encode(&columns, rows.count())?) {
            let is_full = self.held.len() as u64 >= self.max_rows;
            if is_full && self.held.peek().is_none_or(|last| key.data() >= &*last.key) {
                continue;
            }
            let dropped = if is_full { self.held.pop() } else { None };
            let held =
                SortEntry { key: key.data().into(), number: self.rows_seen, row: row[..].into() };
            self.bytes = self.bytes + held.bytes() - dropped.map_or(0, |dropped| dropped.bytes());
            self.rows_seen += 1;
            self.held.push(held);
        }
        match self.bytes <= limits::SORT_BYTES {
            true => Ok(()),
            false => Err(invalid!(
                "the rows to sort are over the limit of {}; filter or project them first, or follow the sort with a limit",
                limits::size(limits::SORT_BYTES)
            )),
        }
    }

    /// Returns the next batch of sorted rows. No row may be added after the first call.
    pub(super) fn take(&mut self) -> Result<Option<Rows>, Invalid> {
        if !self.held.is_empty() {
            self.sorted = std::mem::take(&mut self.held).into_vec();
            self.sorted.sort_unstable_by(|one, other| other.cmp(one));
        }
        let mut rows = Vec::new();
        let mut bytes = 0;
        while rows.len() < CHUNK_ROWS
            && bytes < RUN_BYTES
            && let Some(held) = self.sorted.pop()
        {
            bytes += held.bytes();
            rows.push(held.row);
        }
        if rows.is_empty() {
            // Free the memory now, since each later sort of the query may use the whole limit
            // again.
            self.sorted = Vec::new();
            return Ok(None);
        }
        let mut columns = row_format::decode(
            self.schema.kinds().chain(self.has_offsets.then_some(ColumnType::Int64)),
            &rows,
        )?;
        let offsets =
            columns.pop_if(|_| self.has_offsets).map(|column| column.as_primitive().clone());
        Ok(Some(Rows {
            batch: RecordBatch::try_new(self.schema.arrow().clone(), columns)?,
            offsets,
        }))
    }
}
