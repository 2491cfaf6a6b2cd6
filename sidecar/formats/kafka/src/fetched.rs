//! Encodes stored rows as a Kafka record batch, for a fetch response.

use arrow::{
    array::{Array, AsArray, BinaryArray, BooleanArray, RecordBatch},
    datatypes::TimestampNanosecondType,
};
use bytes::{BufMut, Bytes};
use kafka_protocol::records::Compression;
use runnel_model::{Category, DELETED, Invalid, Name, kafka as wire};
use runnel_text::write::Cells;

use crate::{
    batch::{BATCH_HEADER_BYTES, NANOS_PER_MILLI},
    compression::compress,
};

/// A record batch that is being filled for a fetch. The first record is accepted whatever its size,
/// because a consumer could otherwise never get past a large one.
pub struct Fetched {
    batch: Vec<u8>,
    limit_bytes: usize,
    header_fields: Option<HeaderFields>,
    is_full: bool,
    record: Vec<u8>,
}

/// Says which rows become tombstones, in a stream whose rows can be deleted.
#[derive(Clone, Copy)]
pub struct Deletions<'a> {
    /// True for a row that deletes an earlier one. `None` if no row does.
    flags: Option<&'a BooleanArray>,
    key: &'a [Name],
}

impl<'a> Deletions<'a> {
    /// Reads the deletions of rows as their log has them. `key` has the columns that a tombstone
    /// must name, if they are known. They take the place of the tags.
    pub fn new(stored: &'a RecordBatch, key: &'a [Name]) -> Self {
        Self { flags: stored.column_by_name(DELETED).and_then(AsArray::as_boolean_opt), key }
    }

    fn deletes(self, row: usize) -> bool {
        self.flags.is_some_and(|flags| flags.is_valid(row) && flags.value(row))
    }
}

/// The fields of the batch's header that depend on its records.
#[derive(Clone, Copy)]
struct HeaderFields {
    first_offset: i64,
    last_delta: i32,
    first_millis: i64,
    greatest_millis: i64,
    records: i32,
}

impl Fetched {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            batch: vec![0; BATCH_HEADER_BYTES],
            limit_bytes,
            header_fields: None,
            is_full: false,
            record: Vec::new(),
        }
    }

    /// Whether the last call to [`add`](Self::add) left rows out.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Adds as many of `rows` as fit. Rows that were produced as Kafka records are returned as they
    /// came. Any other row becomes a JSON object, with a JSON object of its tags as the key.
    pub fn add(
        &mut self,
        rows: &RecordBatch,
        offsets: &[i64],
        deletions: Option<Deletions<'_>>,
    ) -> Result<(), Invalid> {
        let times = rows.column(0).as_primitive::<TimestampNanosecondType>().values();
        let positions = offsets
            .iter()
            .zip(times)
            .map(|(offset, nanos)| (*offset, nanos.div_euclid(NANOS_PER_MILLI)));
        let has_value = |row| !deletions.is_some_and(|deletions| deletions.deletes(row));
        if let Some(columns) = record_columns(rows) {
            let cells = |row| {
                let [key, headers, value] = columns.map(|column| blob_at(column, row));
                [key, headers, value.filter(|_| has_value(row))]
            };
            self.is_full =
                !positions.enumerate().all(|(row, position)| self.push(position, cells(row)));
            return Ok(());
        }

        let key = key_columns(rows, deletions.map_or(&[], |deletions| deletions.key))?;
        let raw_key = blob_column(&key, wire::COLUMNS[0]).filter(|_| key.num_columns() == 1);
        let key_cells = Cells::of(&key)?;
        let all = Cells::of(rows)?;
        self.is_full = !positions.enumerate().all(|(row, position)| {
            let json_key = (key.num_columns() > 0).then(|| key_cells.json_object(row));
            let key = match raw_key {
                Some(_) => blob_at(raw_key, row),
                None => json_key.as_ref().map(String::as_bytes),
            };
            let value = has_value(row).then(|| all.json_object(row));
            self.push(position, [key, None, value.as_ref().map(String::as_bytes)])
        });
        Ok(())
    }

    /// Appends one record. Returns false if it does not fit.
    fn push(
        &mut self,
        (offset, millis): (i64, i64),
        [key, headers, value]: [Option<&[u8]>; 3],
    ) -> bool {
        let first = HeaderFields {
            first_offset: offset,
            last_delta: 0,
            first_millis: millis,
            greatest_millis: millis,
            records: 0,
        };
        let header_fields = self.header_fields.unwrap_or(first);
        let record = &mut self.record;
        let Ok(last_delta) = i32::try_from(offset - header_fields.first_offset) else {
            return false;
        };
        record.clear();
        record.push(0);
        wire::put_number(record, millis - header_fields.first_millis);
        wire::put_number(record, last_delta.into());
        wire::put_bytes(record, key);
        wire::put_bytes(record, value);
        match headers {
            None | Some([]) => wire::put_number(record, 0),
            Some(headers) if wire::are_headers(headers) => record.extend_from_slice(headers),
            // Other protocols can write any bytes to the column. Send those as the value of one
            // header.
            Some(_) => {
                wire::put_number(record, 1);
                wire::put_bytes(record, Some(b"hdrs"));
                wire::put_bytes(record, headers);
            }
        }
        if header_fields.records > 0 && self.batch.len() + record.len() > self.limit_bytes {
            return false;
        }
        wire::put_bytes(&mut self.batch, Some(record));
        let greatest_millis = header_fields.greatest_millis.max(millis);
        self.header_fields = Some(HeaderFields {
            last_delta,
            greatest_millis,
            records: header_fields.records + 1,
            ..header_fields
        });
        true
    }

    /// Compresses the records, writes the header, and returns the batch. The result is empty if no record was added.
    pub fn finish(mut self) -> Bytes {
        const CHECKSUM: std::ops::Range<usize> = 17..21;
        let Some(header_fields) = self.header_fields else { return Bytes::new() };
        let mut codec = Compression::None;
        if let Some(compressed) = compress(&self.batch[BATCH_HEADER_BYTES..]) {
            self.batch.splice(BATCH_HEADER_BYTES.., compressed);
            codec = Compression::Gzip;
        }
        let length = self.batch.len() as i32 - 12;
        let mut header = &mut self.batch[..];
        let no_leader_epoch = -1;
        let format = 2;
        let checksum = 0;
        let attributes = codec as i16;
        header.put_i64(header_fields.first_offset);
        header.put_i32(length);
        header.put_i32(no_leader_epoch);
        header.put_i8(format);
        header.put_u32(checksum);
        header.put_i16(attributes);
        header.put_i32(header_fields.last_delta);
        header.put_i64(header_fields.first_millis);
        header.put_i64(header_fields.greatest_millis);
        // The producer id, epoch and sequence are all -1, which means none.
        header.put_bytes(0xff, 14);
        header.put_i32(header_fields.records);
        let checksum = crc32c::crc32c(&self.batch[CHECKSUM.end..]);
        self.batch[CHECKSUM].copy_from_slice(&checksum.to_be_bytes());
        self.batch.into()
    }
}

/// Returns the columns `key`, `hdrs` and `val` if the rows are stored Kafka records. They are if
/// they have `val`, and no columns other than these three blobs and the time.
fn record_columns(rows: &RecordBatch) -> Option<[Option<&BinaryArray>; 3]> {
    let columns = wire::COLUMNS.map(|name| blob_column(rows, name));
    (columns[2].is_some() && columns.iter().flatten().count() + 1 == rows.num_columns())
        .then_some(columns)
}

fn blob_column<'a>(rows: &'a RecordBatch, name: &str) -> Option<&'a BinaryArray> {
    rows.column_by_name(name)?.as_binary_opt()
}

fn blob_at(column: Option<&BinaryArray>, row: usize) -> Option<&[u8]> {
    column.filter(|blobs| blobs.is_valid(row)).map(|blobs| blobs.value(row))
}

/// The columns of `key`, or the tags if that is empty.
fn key_columns(rows: &RecordBatch, key: &[Name]) -> Result<RecordBatch, Invalid> {
    let fields = rows.schema_ref().fields().iter().enumerate();
    let in_key = fields.filter(|(_, field)| match key {
        [] => Category::stated_by(field) == Ok(Some(Category::Tag)),
        _ => key.iter().any(|name| **name == **field.name()),
    });
    Ok(rows.project(&in_key.map(|(index, _)| index).collect::<Vec<_>>())?)
}
