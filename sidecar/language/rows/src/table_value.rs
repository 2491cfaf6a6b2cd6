//! The value under which a table stores a row. Its numbers are big-endian.
//!
//! ```text
//! written_nanos: i64 │ generation: 5 bits │ columns: 11 bits │ row length: u32 │ row │ notes │ state
//! ```
//!
//! A stored row is never rewritten when its table changes. Its column count says which columns it
//! lacks, and its *generation* counts the changes of type that came before it.

use arrow::{
    array::{ArrayRef, RecordBatch, new_null_array},
    compute::interleave_record_batch,
};
use bytes::{Buf, BufMut, Bytes};
use itertools::Itertools;
use runnel_model::{ColumnType, Invalid, Schema, invalid, strict_cast};

use crate::{changes::RowId, row_format};

const HEADER_BYTES: usize = 14;
const COLUMN_BITS: u32 = 11;
/// How often the types of a table's columns can change.
pub const MAX_GENERATION: usize = (u16::MAX >> COLUMN_BITS) as usize;

/// Set in the first byte of the notes, which an aggregate's state never begins with. The other bits
/// say which notes follow.
const HAS_NOTES: u8 = 0x80;
const HAS_ID: u8 = 1;
const HAS_SOURCE: u8 = 2;
const HAS_RANK: u8 = 4;

/// What a table keeps about a row, and users do not see. Most rows have no notes.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Notes {
    /// The row's id, unless that is the id of its key.
    pub id: Option<RowId>,
    /// The id of the input row that this is a copy of.
    pub source: Option<RowId>,
    /// Decides which of two rows is the newer, where their event times do not.
    pub rank: Option<i64>,
}

/// A table's value, taken apart.
#[derive(Debug, Clone, Copy, Default)]
pub struct TableValue<'a> {
    /// When the row was last written, which is what its retention counts from.
    pub written_nanos: i64,
    pub generation: usize,
    pub columns: usize,
    /// The row, in [`row_format`].
    pub row: &'a [u8],
    pub notes: Notes,
    /// The state from which an aggregate computed the row.
    pub state: &'a [u8],
}

impl<'a> TableValue<'a> {
    pub fn parse(value: &'a [u8]) -> Result<Self, Invalid> {
        Self::read(value).ok_or_else(|| invalid!("a stored table row is cut short"))
    }

    fn read(mut rest: &'a [u8]) -> Option<Self> {
        let written_nanos = rest.try_get_i64().ok()?;
        let shape = rest.try_get_u16().ok()?;
        let length = rest.try_get_u32().ok()?;
        let row = rest.split_off(..length as usize)?;
        let mut notes = Notes::default();
        if rest.first().is_some_and(|first| first & HAS_NOTES != 0) {
            let flags = rest.get_u8();
            for (flag, id) in [(HAS_ID, &mut notes.id), (HAS_SOURCE, &mut notes.source)] {
                if flags & flag != 0 {
                    *id = Some(RowId::from_bytes(rest.split_off(..RowId::BYTES)?)?);
                }
            }
            if flags & HAS_RANK != 0 {
                notes.rank = Some(rest.try_get_i64().ok()?);
            }
        }
        let generation = usize::from(shape >> COLUMN_BITS);
        let columns = usize::from(shape % (1 << COLUMN_BITS));
        Some(Self { written_nanos, generation, columns, row, notes, state: rest })
    }

    pub fn encode(&self) -> Bytes {
        let mut value = Vec::with_capacity(HEADER_BYTES + self.row.len() + self.state.len());
        value.put_i64(self.written_nanos);
        value.put_u16((self.generation << COLUMN_BITS | self.columns) as u16);
        value.put_u32(self.row.len() as u32);
        value.put_slice(self.row);
        if self.notes != Notes::default() {
            let Notes { id, source, rank } = self.notes;
            let flags = id.map_or(0, |_| HAS_ID)
                | source.map_or(0, |_| HAS_SOURCE)
                | rank.map_or(0, |_| HAS_RANK);
            value.put_u8(HAS_NOTES | flags);
            id.iter().chain(&source).for_each(|id| value.put_slice(id.as_bytes()));
            rank.into_iter().for_each(|rank| value.put_i64(rank));
        }
        value.put_slice(self.state);
        value.into()
    }

    /// The row's `event_time`.
    pub fn time(&self) -> Result<i64, Invalid> {
        row_format::read_sortable(self.row.get(1..).unwrap_or_default())
    }
}

/// Reads [`TableValue::written_nanos`] alone. Other records that expire begin with the same field.
pub fn written_nanos(value: &[u8]) -> i64 {
    value.first_chunk().map_or(i64::MAX, |bytes| i64::from_be_bytes(*bytes))
}

/// Encodes each row of `batch` as a value with nothing but the row.
pub fn encode_rows(batch: &RecordBatch) -> Result<Vec<Bytes>, Invalid> {
    let columns = batch.num_columns();
    let rows = row_format::Encoded::of(batch.columns(), batch.num_rows())?;
    Ok(rows
        .iter()
        .map(|row| TableValue { columns, row, ..TableValue::default() }.encode())
        .collect())
}

/// Decodes a table's values into a batch of `schema`. `former_kinds` has the table's types in each
/// earlier generation.
pub fn decode_rows(
    schema: &Schema,
    former_kinds: &[Vec<ColumnType>],
    values: &[Bytes],
) -> Result<RecordBatch, Invalid> {
    // A shape is a generation and a column count.
    let mut shapes: Vec<(_, Vec<&[u8]>)> = Vec::new();
    let mut order = Vec::with_capacity(values.len());
    for value in values {
        let TableValue { generation, columns, row, .. } = TableValue::parse(value)?;
        let shape = (generation, columns);
        let index = shapes.iter().position(|(known, _)| *known == shape).unwrap_or_else(|| {
            shapes.push((shape, Vec::new()));
            shapes.len() - 1
        });
        order.push((index, shapes[index].1.len()));
        shapes[index].1.push(row);
    }
    let current = schema.kinds().collect_vec();
    let decode = |((generation, columns), rows): &((usize, usize), Vec<&[u8]>)| {
        let kinds = former_kinds.iter().chain([&current]).nth(*generation);
        let kinds = kinds
            .and_then(|kinds| kinds.get(..*columns))
            .ok_or_else(|| invalid!("the table's columns changed while it was read; try again"))?;
        conform(schema, row_format::decode(kinds.iter().copied(), rows)?, rows.len())
    };
    let batches: Vec<_> = shapes.iter().map(decode).try_collect()?;
    match &batches[..] {
        [] => Ok(RecordBatch::new_empty(schema.arrow().clone())),
        [only] => Ok(only.clone()),
        _ => Ok(interleave_record_batch(&batches.iter().collect_vec(), &order)?),
    }
}

/// Casts a row's first `columns` to the types of `schema`, and adds the others as nulls.
fn conform(schema: &Schema, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, Invalid> {
    let columns = schema.kinds().enumerate().map(|(index, kind)| match columns.get(index) {
        Some(column) => strict_cast(column, &kind.arrow()),
        None => Ok(new_null_array(&kind.arrow(), rows)),
    });
    Ok(RecordBatch::try_new(schema.arrow().clone(), columns.try_collect()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_combination_of_notes_is_read_back_before_the_state() {
        let ids = [None, Some(RowId::of(&[b"a"]))];
        for (id, source, rank) in itertools::iproduct!(ids, ids, [None, Some(-5)]) {
            let notes = Notes { id, source, rank };
            let written = TableValue {
                written_nanos: 7,
                generation: MAX_GENERATION,
                columns: runnel_model::limits::COLUMNS,
                row: b"row",
                notes,
                state: &[1, 0x80],
            };
            let bytes = written.encode();
            assert_eq!(format!("{:?}", TableValue::parse(&bytes).unwrap()), format!("{written:?}"));
        }
    }
}
