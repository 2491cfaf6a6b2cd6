//! From stored rows to a record batch.

use arrow::{
    array::{Array, AsArray, BinaryArray, RecordBatch},
    datatypes::{DataType, TimestampNanosecondType},
};
use bytes::{BufMut, Bytes};
use runnel_model::{Category, Invalid, kafka as wire};
use runnel_text::write::Cells;

use crate::{BATCH_HEADER_BYTES, NANOS_PER_MILLI};

/// A batch that is being filled. It always takes its first record, or a large one would stop its consumer.
pub struct Fetched {
    batch: Vec<u8>,
    limit_bytes: usize,
    extent: Option<Extent>,
    is_full: bool,
    record: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Extent {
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
            extent: None,
            is_full: false,
            record: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Adds as many of the rows as fit. Those of a Kafka topic go as they came, and any others as
    /// JSON objects, each with an object of its tags for a key.
    pub fn add(&mut self, rows: &RecordBatch, offsets: &[i64]) -> Result<(), Invalid> {
        let times = rows.column(0).as_primitive::<TimestampNanosecondType>().values();
        let places = offsets
            .iter()
            .zip(times)
            .map(|(offset, nanos)| (*offset, nanos.div_euclid(NANOS_PER_MILLI)));
        if let Some(columns) = record_columns(rows) {
            let cells = |row| {
                columns.map(|column| column.filter(|it| it.is_valid(row)).map(|it| it.value(row)))
            };
            self.is_full = !places.enumerate().all(|(row, place)| self.push(place, cells(row)));
            return Ok(());
        }
        let fields = rows.schema_ref().fields().iter().enumerate();
        let tags =
            fields.filter(|(_, field)| Category::stated_by(field) == Ok(Some(Category::Tag)));
        let tags = Cells::of(&rows.project(&tags.map(|(place, _)| place).collect::<Vec<_>>())?)?;
        let all = Cells::of(rows)?;
        self.is_full = !places.enumerate().all(|(row, place)| {
            let key = (!tags.names.is_empty()).then(|| tags.json_object(row));
            self.push(
                place,
                [key.as_ref().map(String::as_bytes), None, Some(all.json_object(row).as_bytes())],
            )
        });
        Ok(())
    }

    /// Says whether the record fitted.
    fn push(
        &mut self,
        (offset, millis): (i64, i64),
        [key, headers, value]: [Option<&[u8]>; 3],
    ) -> bool {
        let first = Extent {
            first_offset: offset,
            last_delta: 0,
            first_millis: millis,
            greatest_millis: millis,
            records: 0,
        };
        let (extent, record) = (self.extent.unwrap_or(first), &mut self.record);
        let Ok(last_delta) = i32::try_from(offset - extent.first_offset) else { return false };
        record.clear();
        record.push(0);
        wire::put_number(record, millis - extent.first_millis);
        wire::put_number(record, last_delta.into());
        wire::put_bytes(record, key);
        wire::put_bytes(record, value);
        match headers {
            None | Some([]) => wire::put_number(record, 0),
            Some(headers) if wire::are_headers(headers) => record.extend_from_slice(headers),
            // Another protocol can write anything to the column.
            Some(_) => {
                wire::put_number(record, 1);
                wire::put_bytes(record, Some(b"hdrs"));
                wire::put_bytes(record, headers);
            }
        }
        if extent.records > 0 && self.batch.len() + record.len() > self.limit_bytes {
            return false;
        }
        wire::put_bytes(&mut self.batch, Some(record));
        let greatest_millis = extent.greatest_millis.max(millis);
        self.extent =
            Some(Extent { last_delta, greatest_millis, records: extent.records + 1, ..extent });
        true
    }

    /// Empty if nothing was added.
    pub fn finish(mut self) -> Bytes {
        const CHECKSUM: std::ops::Range<usize> = 17..21;
        let Some(extent) = self.extent else { return Bytes::new() };
        let (length, mut header) = (self.batch.len() as i32 - 12, &mut self.batch[..]);
        let (no_leader_epoch, format, checksum, attributes) = (-1, 2, 0, 0);
        header.put_i64(extent.first_offset);
        header.put_i32(length);
        header.put_i32(no_leader_epoch);
        header.put_i8(format);
        header.put_u32(checksum);
        header.put_i16(attributes);
        header.put_i32(extent.last_delta);
        header.put_i64(extent.first_millis);
        header.put_i64(extent.greatest_millis);
        // No producer id, epoch or sequence.
        header.put_bytes(0xff, 14);
        header.put_i32(extent.records);
        let checksum = crc32c::crc32c(&self.batch[CHECKSUM.end..]);
        self.batch[CHECKSUM].copy_from_slice(&checksum.to_be_bytes());
        self.batch.into()
    }
}

/// `key`, `hdrs` and `val`, if the rows have the last, and nothing but those blobs and their time.
fn record_columns(rows: &RecordBatch) -> Option<[Option<&BinaryArray>; 3]> {
    let blob = |name| {
        rows.column_by_name(name)
            .filter(|it| *it.data_type() == DataType::Binary)
            .map(AsArray::as_binary)
    };
    let columns = wire::COLUMNS.map(blob);
    (columns[2].is_some() && columns.iter().flatten().count() + 1 == rows.num_columns())
        .then_some(columns)
}
