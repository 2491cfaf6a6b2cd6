//! Encodes a table's rows as keys and values, in Arrow's row format.
//!
//! In that format, byte order is value order, so a range of keys is a range in the store. A row's
//! bytes are its columns' bytes one after another, so a key's first columns are a prefix of it, and
//! a column can be added by appending its bytes.
//!
//! Arrow may change the format between versions, while stored tables depend on it. The test below
//! pins the bytes.

use arrow::{
    array::{ArrayRef, BinaryArray, RecordBatch},
    datatypes::DataType,
    row::{RowConverter, SortField},
};
use bytes::Bytes;
use runnel_model::{ColumnType, Invalid, Name, invalid, limits, unsigned_zero};

/// Encoded rows in one shared buffer. Borrowing a row is cheaper than making a `Bytes` of it, which
/// updates an atomic reference count.
pub struct Encoded(BinaryArray);

impl Encoded {
    /// Encodes rows exactly.
    pub fn of(columns: &[ArrayRef], rows: usize) -> Result<Self, Invalid> {
        if columns.is_empty() {
            return Ok(Self(BinaryArray::from_iter_values((0..rows).map(|_| b""))));
        }
        let converter = converter(columns.iter().map(|column| column.data_type().clone()))?;
        Ok(Self(converter.convert_columns(columns)?.try_into_binary()?))
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().flatten()
    }

    pub fn row(&self, index: usize) -> &[u8] {
        self.0.value(index)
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
    let mut kinds = kinds.into_iter().peekable();
    if kinds.peek().is_none() {
        return Ok(Vec::new());
    }
    let converter = converter(kinds.map(ColumnType::arrow))?;
    let parser = converter.parser();
    Ok(converter.convert_rows(rows.iter().map(|row| parser.parse(row.as_ref())))?)
}

/// Encodes a number so that byte order is numeric order, negative numbers included.
pub fn sortable(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

/// Reads a [`sortable`] number at the start of `bytes`.
pub fn read_sortable(bytes: &[u8]) -> Result<i64, Invalid> {
    let bytes = bytes.first_chunk().ok_or_else(|| invalid!("a stored number is cut short"))?;
    Ok(i64::from_be_bytes(*bytes) ^ i64::MIN)
}

/// The bytes of a time that is not null, as [`encode`] would give them.
pub fn encode_time(nanos: i64) -> [u8; 9] {
    let mut bytes = [1; 9];
    bytes[1..].copy_from_slice(&sortable(nanos));
    bytes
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

    #[test]
    fn a_time_encodes_alone_as_it_does_in_a_column() {
        for nanos in [i64::MIN, -1, 0, 7, i64::MAX] {
            assert_eq!(
                encode(&[crate::rows::timestamps([nanos])], 1).unwrap()[0],
                encode_time(nanos)[..]
            );
        }
    }
}
