//! Turns the values of a `get` or a range scan into a range of encoded keys.
//!
//! A key is its columns' bytes one after another, and no value's bytes are a prefix of another's.
//! So the keys that begin with given values form one contiguous range.

use std::ops::Bound;

use arrow::array::{ArrayRef, RecordBatch};
use bytes::Bytes;
use runnel_expression::{Frame, Scope};
use runnel_model::{Column, Invalid, Name, Schema, convert, limits, time::Precision};
use runnel_rows::{Layout, Rows, StreamKind, row_format, timestamps};
use runnel_syntax::{Diagnostic, Expr, Keys, Locate, Query};
use serde::{Deserialize, Serialize};

/// A byte that is greater than the first byte of any encoded column. Appended to a prefix, it gives
/// a bound above every key with that prefix.
const AFTER_ANY: u8 = 0xff;

/// One encoded key of a table, or a range of them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum KeyRange {
    One(Bytes),
    /// From the first key, inclusive, to the second, exclusive. `None` is the end of the table.
    Between(Bytes, Option<Bytes>),
}

impl KeyRange {
    pub const ALL: Self = Self::Between(Bytes::new(), None);

    /// The keys from those that begin with the values `first`, to those that begin with `last`. Each
    /// array holds one value of a column of the key.
    pub fn spanning(first: &[ArrayRef], last: &[ArrayRef]) -> Result<Self, Invalid> {
        Ok(Self::Between(bound(first, &[])?, Some(bound(last, &[AFTER_ANY])?)))
    }

    /// Returns the rest of the range after `key`, from which the next page is read.
    pub fn after(&self, key: &[u8]) -> Option<Self> {
        match self {
            Self::One(_) => None,
            Self::Between(_, end) => Some(Self::Between([key, &[0]].concat().into(), end.clone())),
        }
    }
}

/// Returns the keys that the query reads, and their partition if only one can hold them.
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
    let bytes = |exprs: &[Expr], suffix: &[u8]| bound(&values(exprs)?, suffix).at(at);
    let (start, end) = match &query.keys {
        Keys::Range(start, end) => (start.as_ref(), end.as_ref()),
        Keys::All => (Bound::Unbounded, Bound::Unbounded),
        Keys::Prefix(exprs) => {
            let values = values(exprs)?;
            let keys = match values.len() == key.len() {
                true => KeyRange::One(bound(&values, &[]).at(at)?),
                false => KeyRange::Between(
                    bound(&values, &[]).at(at)?,
                    Some(bound(&values, &[AFTER_ANY]).at(at)?),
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

/// Encodes a bound. It is cut to one byte more than the longest stored key, because the store
/// panics on a very long key, and the bytes cut off cannot change a comparison.
fn bound(values: &[ArrayRef], suffix: &[u8]) -> Result<Bytes, Invalid> {
    let key = if values.is_empty() {
        Bytes::new()
    } else {
        row_format::encode_keys(values, 1)?.into_shared().remove(0)
    };
    let mut bytes = [&key[..], suffix].concat();
    bytes.truncate(limits::TABLE_KEY_BYTES + 1);
    Ok(bytes.into())
}

/// Returns the partition of the keys that begin with `values`, if those values decide it.
fn partition_of(source: &Layout, key: &[Name], values: Vec<ArrayRef>) -> Option<u16> {
    let is_decided = source.partitioning.keeps_together(&key[..values.len()]);
    let row = RecordBatch::try_from_iter(key.iter().zip(values)).ok().filter(|_| is_decided)?;
    Some(source.partitioning.split(&source.schema, &row, &[]).ok()?.first()?.0)
}

/// Evaluates `exprs` as values of the key's first columns.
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
        let value = scope
            .check_with_hint(expr, *kind)?
            .evaluate(&Frame::new(&row, now_nanos))
            .at(expr.at)?;
        convert(&value, *kind, precision)
            .map_err(|_| format!("this does not fit the key {name:?}, which is {kind}"))
            .at(expr.at)
    };
    exprs.iter().zip(key.iter().filter_map(|name| schema.column(name))).map(value).collect()
}
