//! Decodes a producer's record batch into rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, RecordBatch, TimestampMillisecondBuilder};
use bytes::Bytes;
use kafka_protocol::records::{BatchDecodeInfo, Compression, NO_TIMESTAMP, RecordBatchDecoder};
use runnel_model::{EVENT_TIME, Invalid, invalid, kafka as wire, limits};

use crate::{batch::BATCH_HEADER_BYTES, compression::decompress};

/// A record batch from a produce request. Its checksum is verified, but its records are not decoded
/// yet.
#[derive(Clone)]
pub struct Produced {
    header: BatchDecodeInfo,
    compressed: Bytes,
}

/// The id and epoch of an idempotent producer, and the sequence number of a batch's first record.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

struct Record<'a> {
    time_delta: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: Option<&'a [u8]>,
}

impl Produced {
    /// Reads the batch's header, and verifies its checksum.
    pub fn open(batch: &Bytes) -> Result<Self, Invalid> {
        // The batch starts with its base offset in 8 bytes, and the length of the rest in 4.
        let length = batch
            .get(8..)
            .and_then(<[u8]>::first_chunk)
            .map(|bytes| u32::from_be_bytes(*bytes) as usize);
        if length.map(|length| length + 12) != Some(batch.len()) {
            return Err(invalid!("a partition's records must be exactly one batch"));
        }
        let headers = RecordBatchDecoder::decode_batch_info(&mut batch.clone());
        match headers.map_err(|cause| invalid!("the record batch is damaged: {cause}"))?.pop() {
            Some(header) => Ok(Self { header, compressed: batch.slice(BATCH_HEADER_BYTES..) }),
            None => {
                Err(invalid!("the record batch is not in format 2, which Kafka has had since 0.11"))
            }
        }
    }

    pub fn is_transactional(&self) -> bool {
        self.header.transactional || self.header.control
    }

    pub fn is_compressed(&self) -> bool {
        self.header.compression != Compression::None
    }

    /// Returns `None` unless the producer is idempotent.
    pub fn producer(&self) -> Option<Producer> {
        let BatchDecodeInfo {
            producer_id: id, producer_epoch: epoch, base_sequence: sequence, ..
        } = self.header;
        (id >= 0 && sequence >= 0).then_some(Producer { id, epoch, sequence })
    }

    /// Decodes the records into the columns `event_time`, `key`, `hdrs` and `val`. Returns `None`
    /// if they decompress to more than `limit_bytes`.
    pub fn rows(&self, limit_bytes: usize) -> Result<Option<RecordBatch>, Invalid> {
        let BatchDecodeInfo { record_count, min_timestamp, compression, .. } = self.header;
        if !(1..=limits::BATCH_ROWS).contains(&(record_count as usize)) {
            return Err(invalid!("a batch holds from 1 to {} records", limits::BATCH_ROWS));
        }
        let decompressed = decompress(&self.compressed, compression, limit_bytes);
        let Some(decompressed) =
            decompressed.map_err(|cause| invalid!("cannot unpack the records: {cause}"))?
        else {
            return Ok(None);
        };
        let mut rest = &decompressed[..];
        let mut times = TimestampMillisecondBuilder::new();
        let [mut keys, mut headers, mut values] =
            [(); 3].map(|()| BinaryBuilder::with_capacity(0, 0));
        for number in 1..=record_count {
            let record = Record::read(&mut rest)
                .ok_or_else(|| invalid!("record {number} of the batch is malformed"))?;
            times.append_option(
                Some(min_timestamp.saturating_add(record.time_delta))
                    .filter(|millis| *millis != NO_TIMESTAMP),
            );
            keys.append_option(record.key);
            headers.append_option(record.headers);
            values.append_option(record.value);
        }
        if !rest.is_empty() {
            return Err(invalid!("the batch holds more records than it says"));
        }
        let blobs =
            [keys, headers, values].map(|mut builder| Arc::new(builder.finish()) as ArrayRef);
        let times = (EVENT_TIME, Arc::new(times.finish()) as ArrayRef);
        let columns = [times].into_iter().chain(wire::COLUMNS.into_iter().zip(blobs));
        Ok(Some(RecordBatch::try_from_iter(columns)?))
    }
}

impl<'a> Record<'a> {
    fn read(input: &mut &'a [u8]) -> Option<Self> {
        let (_attributes, mut rest) = wire::bytes(input)??.split_first()?;
        let time_delta = wire::number(&mut rest)?;
        let _offset_delta = wire::number(&mut rest)?;
        let key = wire::bytes(&mut rest)?;
        let value = wire::bytes(&mut rest)?;
        wire::are_headers(rest).then_some(Self {
            time_delta,
            key,
            value,
            headers: (rest != [0]).then_some(rest),
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow::{
        array::{BinaryArray, TimestampMillisecondArray},
        compute::cast,
    };
    use kafka_protocol::records::RecordBatchDecoder;
    use proptest::{collection::vec, option, prelude::*};
    use runnel_model::ColumnType;

    use super::*;
    use crate::fetched::Fetched;

    /// Two headers with the same name. The second has a null value.
    const HEADERS: &[u8] = b"\x04\x02k\x02v\x02k\x01";

    fn rows(records: &[(i64, Option<Vec<u8>>, bool)]) -> RecordBatch {
        let times =
            TimestampMillisecondArray::from_iter_values(records.iter().map(|record| record.0));
        let values =
            Arc::new(records.iter().map(|record| record.1.as_ref()).collect::<BinaryArray>());
        let headers = Arc::new(
            records.iter().map(|record| record.2.then_some(HEADERS)).collect::<BinaryArray>(),
        );
        let columns: [(_, ArrayRef); 4] = [
            (EVENT_TIME, Arc::new(times)),
            ("key", values.clone()),
            ("hdrs", headers),
            ("val", values),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    }

    fn fetch(rows: &RecordBatch, offsets: &[i64]) -> Bytes {
        let mut columns = rows.columns().to_vec();
        columns[0] = cast(&columns[0], &ColumnType::Timestamp.arrow()).unwrap();
        let stored =
            RecordBatch::try_from_iter([EVENT_TIME, "key", "hdrs", "val"].into_iter().zip(columns));
        let mut fetched = Fetched::new(usize::MAX);
        fetched.add(&stored.unwrap(), offsets, None).unwrap();
        fetched.finish()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_is_fetched_reads_back_here_and_in_another_codec(
            records in vec((0..4_000_000_000_000_i64, option::of(vec(any::<u8>(), 0..200)), any::<bool>()), 1..20),
        ) {
            let rows = rows(&records);
            let offsets: Vec<_> = (0..records.len() as i64).map(|index| 7 + index * index).collect();
            let mut batch = fetch(&rows, &offsets);
            prop_assert_eq!(Produced::open(&batch).unwrap().rows(usize::MAX).unwrap(), Some(rows));
            let unzip = |records: &mut Bytes, codec| Ok(decompress(records, codec, 1 << 20).unwrap().unwrap());
            let decoded = RecordBatchDecoder::decode_with_custom_compression(&mut batch, Some(unzip)).unwrap().records;
            prop_assert_eq!(decoded.iter().map(|record| record.offset).collect::<Vec<_>>(), offsets);
            let seen = decoded.iter().map(|record| (record.timestamp, record.value.as_deref().map(Vec::from), !record.headers.is_empty()));
            prop_assert_eq!(seen.collect::<Vec<_>>(), records);
        }

        #[test]
        fn damage_behind_a_right_checksum_is_refused_or_read(position in 21..100_usize, byte: u8) {
            let mut batch = fetch(&rows(&vec![(1, Some(vec![1; 9]), true); 2]), &[0, 1]).to_vec();
            batch[position] = byte;
            let checksum = crc32c::crc32c(&batch[21..]);
            batch[17..21].copy_from_slice(&checksum.to_be_bytes());
            if let Ok(rows) = Produced::open(&batch.into()).and_then(|produced| produced.rows(1 << 20)) {
                prop_assert_eq!(rows.map(|rows| rows.num_rows()), Some(2));
            }
        }
    }
}
