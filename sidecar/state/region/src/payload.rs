//! Rows as they are stored: an Arrow IPC stream for a batch, and a Parquet file for a block.

use std::{
    iter,
    sync::{Arc, OnceLock},
};

use arrow::{
    array::RecordBatch,
    compute::concat_batches,
    datatypes::{DataType, FieldRef, Schema},
};
use bytes::Bytes;
use itertools::Itertools;
use parquet::{
    arrow::{
        ArrowWriter, ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
    },
    basic::{Compression, Encoding, ZstdLevel},
    errors::ParquetError,
    file::properties::{EnabledStatistics, WriterProperties, WriterVersion},
    schema::types::ColumnPath,
};
use runnel_error::{Result, error};
use runnel_storage::PayloadKey;

/// A column whose distinct values outgrow this gains nothing from a dictionary.
const MAX_DICTIONARY_BYTES: usize = 64 << 10;

/// How a reader wants one of the stored columns.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    No,
    Plain,
    /// Its strings may stay in the dictionary in which a block has them.
    MayBeDictionary,
}

/// A payload that has been read. The batches of one block share it, so that it is decoded once.
#[derive(Clone, Default)]
pub struct StoredRows {
    pub bytes: Bytes,
    decoded_block: Arc<OnceLock<Result<RecordBatch>>>,
}

impl From<Bytes> for StoredRows {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, decoded_block: Arc::default() }
    }
}

impl StoredRows {
    /// One for each of the `keys`, given one payload for each run of equal keys.
    pub fn for_keys(keys: &[PayloadKey], payloads: Vec<Bytes>) -> Vec<Self> {
        let runs = iter::zip(keys.iter().dedup_with_count(), payloads);
        runs.flat_map(|((count, _), bytes)| iter::repeat_n(bytes.into(), count)).collect()
    }

    pub(crate) fn block(&self) -> Result<RecordBatch> {
        self.decoded_block.get_or_init(|| self.columns_of_block(|_| Wanted::Plain)).clone()
    }

    pub(crate) fn columns_of_block(&self, wanted: impl Fn(&str) -> Wanted) -> Result<RecordBatch> {
        decode_block(self.bytes.clone(), wanted)
            .map_err(|cause| error!(Damaged, "a block cannot be decoded: {cause}"))
    }
}

/// Encodes rows as a block. Returns `None` unless they decode to exactly what they are, since the
/// block is about to become their only copy.
pub(crate) fn encode_block(rows: &RecordBatch) -> Option<Bytes> {
    let block = write_parquet(rows).ok()?;
    (decode_block(block.clone(), |_| Wanted::Plain).ok()? == *rows).then_some(block)
}

fn write_parquet(rows: &RecordBatch) -> Result<Bytes, ParquetError> {
    let event_time = ColumnPath::from(rows.schema_ref().field(0).name().as_str());
    let properties = WriterProperties::builder()
        .set_writer_version(WriterVersion::PARQUET_2_0)
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_page_size_limit(MAX_DICTIONARY_BYTES)
        .set_column_dictionary_enabled(event_time.clone(), false)
        .set_column_encoding(event_time, Encoding::DELTA_BINARY_PACKED)
        // The block's record has the event times by which readers skip it.
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_created_by(String::new())
        .build();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties))?;
    writer.write(rows)?;
    Ok(writer.into_inner()?.into())
}

fn decode_block(
    block: Bytes,
    wanted: impl Fn(&str) -> Wanted,
) -> Result<RecordBatch, ParquetError> {
    let mut metadata = ArrowReaderMetadata::load(&block, ArrowReaderOptions::new())?;
    let as_wanted = |field: &FieldRef| match (wanted(field.name()), field.data_type()) {
        (Wanted::MayBeDictionary, DataType::Utf8) => field
            .as_ref()
            .clone()
            .with_data_type(DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()))
            .into(),
        _ => field.clone(),
    };
    let fields = metadata.schema().fields().iter().map(as_wanted).collect_vec();
    if fields[..] != metadata.schema().fields()[..] {
        let options = ArrowReaderOptions::new().with_schema(Schema::new(fields).into());
        metadata = ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)?;
    }
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(block, metadata);
    let columns = reader
        .schema()
        .fields()
        .iter()
        .positions(|field| wanted(field.name()) != Wanted::No)
        .collect_vec();
    let schema = Arc::new(reader.schema().project(&columns)?);
    let mask = ProjectionMask::roots(reader.parquet_schema(), columns);
    let row_count = usize::try_from(reader.metadata().file_metadata().num_rows())?;
    let parts: Vec<_> =
        reader.with_projection(mask).with_batch_size(row_count).build()?.try_collect()?;
    Ok(concat_batches(&schema, &parts)?)
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Float64Array, TimestampNanosecondArray, new_null_array};
    use runnel_model::{Column, ColumnType, Schema};

    use super::*;

    #[test]
    fn every_type_and_every_bit_of_a_float_survives_a_block() {
        let kinds = "double boolean int32 int64 float string blob date timestamp decimal(38,9)";
        let columns = kinds.split(' ').zip('a'..);
        let columns =
            columns.map(|(kind, name)| Column::parse(&name.to_string(), kind, "").unwrap());
        let schema = Schema::new(columns).unwrap();

        let times = TimestampNanosecondArray::from(vec![i64::MAX, i64::MIN, 0, -1]);
        let floats = [0.0, -0.0, f64::NAN, f64::from_bits(f64::NAN.to_bits() + 1)];
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(times.with_data_type(ColumnType::Timestamp.arrow())),
            Arc::new(Float64Array::from_iter_values(floats)),
        ];
        columns.extend(schema.kinds().skip(2).map(|kind| new_null_array(&kind.arrow(), 4)));
        let rows = RecordBatch::try_new(schema.arrow().clone(), columns).unwrap();

        let stored = StoredRows::from(encode_block(&rows).unwrap());
        assert_eq!(stored.block().unwrap(), rows);
        let encoded = stored.columns_of_block(|_| Wanted::MayBeDictionary).unwrap();
        assert!(matches!(encoded["f"].data_type(), DataType::Dictionary(..)));
        assert!(StoredRows::from(stored.bytes.slice(9..)).block().is_err());
    }
}
