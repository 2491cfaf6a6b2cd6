//! Encodes a table's rows as keys and values, in Arrow's row format.
//!
//! In that format, byte order is value order, so a range of keys is a range in the store. A row's
//! bytes are its columns' bytes one after another, so a key's first columns are a prefix of it, and
//! a column can be added by appending its bytes.
//!
//! Arrow may change the format between versions, while stored tables depend on it. The test below
//! pins the bytes.
//!
//! A value has this layout, with big-endian numbers:
//!
//! ```text
//! written_nanos: i64 │ columns: u16 │ row length: u32 │ row │ an aggregate's state, if any
//! ```

use arrow::{
    array::{ArrayRef, BinaryArray, RecordBatch, new_null_array},
    datatypes::DataType,
    row::{RowConverter, SortField},
};
use bytes::{BufMut, Bytes};
use runnel_model::{ColumnType, Invalid, Name, Schema, invalid, limits, unsigned_zero};

const HEADER_BYTES: usize = 14;

/// Encoded rows in one shared buffer. Borrowing a row is cheaper than making a `Bytes` of it, which
/// updates an atomic reference count.
pub struct Encoded(BinaryArray);

impl Encoded {
    fn of(columns: &[ArrayRef], rows: usize) -> Result<Self, Invalid> {
        if columns.is_empty() {
            return Ok(Self(BinaryArray::from_iter_values((0..rows).map(|_| b""))));
        }
        let converter = converter(columns.iter().map(|column| column.data_type().clone()))?;
        Ok(Self(converter.convert_columns(columns)?.try_into_binary()?))
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().flatten()
    }

    /// Returns each row as a slice of the shared buffer.
    pub fn into_shared(self) -> Vec<Bytes> {
        let (offsets, buffer, _) = self.0.into_parts();
        let buffer = Bytes::from(buffer);
        offsets.windows(2).map(|ends| buffer.slice(ends[0] as usize..ends[1] as usize)).collect()
    }
}

/// Encodes the `key` columns of each row of `batch`.
pub fn keys(batch: &RecordBatch, key: &[Name]) -> Result<Encoded, Invalid> {
    let column = |name: &Name| {
        batch.column_by_name(name).cloned().ok_or_else(|| invalid!("no key {name:?}"))
    };
    encode_keys(&key.iter().map(column).collect::<Result<Vec<_>, _>>()?, batch.num_rows())
}

/// Encodes each row of `batch` as a table's value, with its entry of `states` if there is one.
pub fn values(
    batch: &RecordBatch,
    states: &[Bytes],
    now_nanos: i64,
) -> Result<Vec<Bytes>, Invalid> {
    let rows = encode(batch.columns(), batch.num_rows())?;
    let values = rows.iter().enumerate().map(|(index, row)| {
        let state = states.get(index).map_or(&[][..], |state| state);
        let mut value = Vec::with_capacity(HEADER_BYTES + row.len() + state.len());
        value.put_i64(now_nanos);
        value.put_u16(batch.num_columns() as u16);
        value.put_u32(row.len() as u32);
        value.put_slice(row);
        value.put_slice(state);
        value.into()
    });
    Ok(values.collect())
}

/// Returns when a table's value was last written, which is what its retention counts from.
pub fn written_nanos(value: &[u8]) -> i64 {
    value.first_chunk().map_or(i64::MAX, |bytes| i64::from_be_bytes(*bytes))
}

/// Decodes a table's values into a batch. A row that was stored before the table gained a column
/// has a null there.
pub fn decode_table_rows(schema: &Schema, values: &[Bytes]) -> Result<RecordBatch, Invalid> {
    let fields = schema.arrow().fields();
    let nulls: Vec<_> = fields.iter().map(|field| new_null_array(field.data_type(), 1)).collect();
    let mut padding = vec![None; nulls.len() + 1];
    let mut rows = Vec::with_capacity(values.len());
    for value in values {
        let (width, row, _) = split(value)?;
        let padding = match padding.get_mut(width) {
            Some(Some(known)) => known,
            Some(unknown) => unknown.insert(encode(&nulls[width..], 1)?.concat()),
            None => {
                return Err(invalid!("the table gained a column while it was read; try again"));
            }
        };
        rows.push([row, padding].concat());
    }
    Ok(RecordBatch::try_new(schema.arrow().clone(), decode(schema.kinds(), &rows)?)?)
}

/// Fails if an encoded key is too long to be stored.
pub fn check_key(key: &[u8]) -> Result<(), Invalid> {
    match key.len() {
        ..=limits::TABLE_KEY_BYTES => Ok(()),
        bytes => Err(invalid!(
            "a key of {bytes} bytes is over the limit of {}",
            limits::size(limits::TABLE_KEY_BYTES)
        )),
    }
}

/// Splits a table's value into its column count, its row and its aggregate state.
pub fn split(value: &[u8]) -> Result<(usize, &[u8], &[u8]), Invalid> {
    let parse = || {
        let (width, rest) = value.get(size_of::<i64>()..)?.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (row, state) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        Some((u16::from_be_bytes(*width).into(), row, state))
    };
    parse().ok_or_else(|| invalid!("a stored table row is cut short"))
}

/// Encodes rows as keys. `-0.0` becomes `0.0`, so that values that are equal are the same key.
pub fn encode_keys(columns: &[ArrayRef], rows: usize) -> Result<Encoded, Invalid> {
    Encoded::of(&columns.iter().map(unsigned_zero).collect::<Vec<_>>(), rows)
}

/// Encodes rows exactly, with no header.
pub fn encode(columns: &[ArrayRef], rows: usize) -> Result<Vec<Bytes>, Invalid> {
    Ok(Encoded::of(columns, rows)?.into_shared())
}

/// Decodes rows from [`encode`] into columns of these types.
pub fn decode(
    kinds: impl IntoIterator<Item = ColumnType>,
    rows: &[impl AsRef<[u8]>],
) -> Result<Vec<ArrayRef>, Invalid> {
    let converter = converter(kinds.into_iter().map(ColumnType::arrow))?;
    let parser = converter.parser();
    Ok(converter.convert_rows(rows.iter().map(|row| parser.parse(row.as_ref())))?)
}

fn converter(types: impl Iterator<Item = DataType>) -> Result<RowConverter, Invalid> {
    Ok(RowConverter::new(types.map(SortField::new).collect())?)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringArray};
    use runnel_model::strict_cast;

    use super::*;

    /// Stored tables depend on these bytes, so an Arrow upgrade that fails this test needs a
    /// migration.
    #[test]
    fn the_row_format_is_the_one_that_tables_were_stored_in() {
        let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(7), None]));
        let text: ArrayRef = Arc::new(StringArray::from(vec![Some("x".repeat(33)), None]));
        let kinds = "boolean int32 int64 float double timestamp date decimal(5,2) string blob";
        let hex = |row: &Bytes| row.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let encoded = kinds.split(' ').map(|kind| {
            let kind: ColumnType = kind.parse().unwrap();
            let values = if matches!(kind, ColumnType::String | ColumnType::Blob) {
                &text
            } else {
                &numbers
            };
            let rows = encode(&[strict_cast(values, &kind.arrow()).unwrap()], 2).unwrap();
            format!("{kind} {} {}\n", hex(&rows[0]), hex(&rows[1]))
        });
        assert_eq!(encoded.collect::<String>(), include_str!("row_format.txt"));
    }
}
