//! From the values in a `get` or a range to bytes. A key is its columns' bytes one after another, and
//! none is the start of another's, so the keys that begin with some values are a range.

use std::ops::Bound;

use arrow::array::{ArrayRef, RecordBatch};
use bytes::Bytes;
use runnel_model::{Column, Name, Schema, convert, limits, time::Precision};
use serde::{Deserialize, Serialize};

use crate::{
    Diagnostic, Layout, Rows, StreamKind,
    diagnostic::Locate,
    expression::{Frame, Scope},
    rows::timestamps,
    syntax::{Expr, Keys, Query},
    table,
};

/// Comes after the first byte of any column.
const AFTER_ANY: u8 = 0xff;

/// Keys of a table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum KeyRange {
    One(Bytes),
    /// From the first, up to but without the second.
    Between(Bytes, Option<Bytes>),
}

impl KeyRange {
    pub const ALL: Self = Self::Between(Bytes::new(), None);

    /// Those that come after `key`.
    pub fn after(&self, key: &[u8]) -> Option<Self> {
        match self {
            Self::One(_) => None,
            Self::Between(_, end) => Some(Self::Between([key, &[0]].concat().into(), end.clone())),
        }
    }
}

/// The keys that the query reads, and their partition if only one can have them.
pub(super) fn select(
    query: &Query,
    source: &Layout,
    precision: Precision,
    now_nanos: i64,
) -> Result<(KeyRange, Option<u16>), Diagnostic> {
    let at = query.source.at;
    let key = match (&source.kind, &query.keys) {
        (StreamKind::Stored, Keys::All) => {
            return Ok((KeyRange::ALL, None));
        }
        (StreamKind::Table { key }, _) => key,
        (StreamKind::Stored, _) => {
            return Err(Diagnostic::new(
                at,
                "get and ranges need a table; scan all of a stream, and filter it",
            ));
        }
        _ => {
            return Err(Diagnostic::new(
                at,
                "this stream is not stored; end its definition with (store stream)",
            ));
        }
    };
    let values = |exprs: &[Expr]| values(exprs, key, &source.schema, precision, now_nanos);
    let bytes = |exprs: &[Expr], suffix: &[u8]| encoded(&values(exprs)?, suffix, at);
    let (start, end) = match &query.keys {
        Keys::Range(start, end) => (start.as_ref(), end.as_ref()),
        Keys::All => (Bound::Unbounded, Bound::Unbounded),
        Keys::Prefix(exprs) => {
            let values = values(exprs)?;
            let keys = match values.len() == key.len() {
                true => KeyRange::One(encoded(&values, &[], at)?),
                false => KeyRange::Between(
                    encoded(&values, &[], at)?,
                    Some(encoded(&values, &[AFTER_ANY], at)?),
                ),
            };
            return Ok((keys, partition_of(source, key, values)));
        }
    };
    let start = match start {
        Bound::Unbounded => Bytes::new(),
        Bound::Included(exprs) => bytes(exprs, &[])?,
        Bound::Excluded(exprs) => bytes(exprs, &[AFTER_ANY])?,
    };
    let end = match end {
        Bound::Unbounded => None,
        Bound::Included(exprs) => Some(bytes(exprs, &[AFTER_ANY])?),
        Bound::Excluded(exprs) => Some(bytes(exprs, &[])?),
    };
    Ok((KeyRange::Between(start, end), None))
}

/// The store panics on a very long key, and what is cut off here cannot change a comparison.
fn encoded(values: &[ArrayRef], suffix: &[u8], at: usize) -> Result<Bytes, Diagnostic> {
    let mut bytes = [&table::encode_keys(values, 1).at(at)?.into_shared()[0][..], suffix].concat();
    bytes.truncate(limits::TABLE_KEY_BYTES + 1);
    Ok(bytes.into())
}

fn partition_of(source: &Layout, key: &[Name], values: Vec<ArrayRef>) -> Option<u16> {
    let is_decided = source.partitioning.keeps_together(&key[..values.len()]);
    let row = RecordBatch::try_from_iter(key.iter().zip(values)).ok().filter(|_| is_decided)?;
    Some(source.partitioning.split(&source.schema, &row, &[]).ok()?.first()?.0)
}

fn values(
    exprs: &[Expr],
    key: &[Name],
    schema: &Schema,
    precision: Precision,
    now_nanos: i64,
) -> Result<Vec<ArrayRef>, Diagnostic> {
    if let Some(extra) = exprs.get(key.len()) {
        return Err(Diagnostic::new(extra.at, format_args!("the table's key is only {key:?}")));
    }
    let scope = Scope::new(Schema::default(), false, precision);
    let value = |(expr, Column { name, kind, .. }): (&Expr, &Column)| {
        let row = Rows::from(
            RecordBatch::try_new(scope.schema.arrow().clone(), vec![timestamps([now_nanos])])
                .at(expr.at)?,
        );
        let value =
            scope.check_beside(expr, *kind)?.evaluate(&Frame::new(&row, now_nanos)).at(expr.at)?;
        convert(&value, *kind, precision)
            .map_err(|_| format!("this does not fit the key {name:?}, which is {kind}"))
            .at(expr.at)
    };
    exprs.iter().zip(key.iter().filter_map(|name| schema.column(name))).map(value).collect()
}
