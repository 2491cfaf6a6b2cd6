//! Encodes stored rows as a Kafka record batch, for a fetch response.

use arrow::{
    array::{Array, AsArray, BinaryArray, RecordBatch},
    datatypes::{DataType, TimestampNanosecondType},
};
use bytes::{BufMut, Bytes};
use runnel_model::{Category, Invalid, kafka as wire};
use runnel_text::write::Cells;

use crate::batch::{BATCH_HEADER_BYTES, NANOS_PER_MILLI};

/// A record batch that is being filled for a fetch. The first record is accepted whatever its size,
/// because a consumer could otherwise never get past a large one.
pub struct Fetched {
    batch: Vec<u8>,
    limit_bytes: usize,
    header_fields: Option<HeaderFields>,
    is_full: bool,
    record: Vec<u8>,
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
    pub fn add(&mut self, rows: &RecordBatch, offsets: &[i64]) -> Result<(), Invalid> {
        let times = rows.column(0).as_primitive::<TimestampNanosecondType>().values();
        let positions = offsets
            .iter()
            .zip(times)
            .map(|(offset, nanos)| (*offset, nanos.div_euclid(NANOS_PER_MILLI)));
        if let Some(columns) = record_columns(rows) {
            let cells = |row| {
                columns.map(|column| {
                    column.filter(|blobs| blobs.is_valid(row)).map(|blobs| blobs.value(row))
                })
            };
            self.is_full =
                !positions.enumerate().all(|(row, position)| self.push(position, cells(row)));
            return Ok(());
        }
        let fields = rows.schema_ref().fields().iter().enumerate();
        let tags =
            fields.filter(|(_, field)| Category::stated_by(field) == Ok(Some(Category::Tag)));
        let tags = Cells::of(&rows.project(&tags.map(|(index, _)| index).collect::<Vec<_>>())?)?;
        let all = Cells::of(rows)?;
        self.is_full = !positions.enumerate().all(|(row, position)| {
            let key = (!tags.names.is_empty()).then(|| tags.json_object(row));
            self.push(
                position,
                [key.as_ref().map(String::as_bytes), None, Some(all.json_object(row).as_bytes())],
            )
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

    /// Writes the header, and returns the batch. The result is empty if no record was added.
    pub fn finish(mut self) -> Bytes {
        const CHECKSUM: std::ops::Range<usize> = 17..21;
        let Some(header_fields) = self.header_fields else { return Bytes::new() };
        let length = self.batch.len() as i32 - 12;
        let mut header = &mut self.batch[..];
        let no_leader_epoch = -1;
        let format = 2;
        let checksum = 0;
        let attributes = 0;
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
    let blob = |name| {
        rows.column_by_name(name)
            .filter(|column| *column.data_type() == DataType::Binary)
            .map(AsArray::as_binary)
    };
    let columns = wire::COLUMNS.map(blob);
    (columns[2].is_some() && columns.iter().flatten().count() + 1 == rows.num_columns())
        .then_some(columns)
}
