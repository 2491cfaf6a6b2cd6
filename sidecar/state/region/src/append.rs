//! Splits rows into batches, and encodes them as the payloads of a proposal.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use bytes::Bytes;
use runnel_catalog::{Catalog, Stream};
use runnel_consensus::{Payload, Proposal};
use runnel_error::Result;
use runnel_language::Rows;
use runnel_model::{PartitionId, ipc};
use runnel_storage::RetentionClass;

use crate::{
    batch::Summary,
    command::{Append, Command, ProducerSequence},
};

/// A consumer gets a stored batch as one message, so a large write is split into batches of between
/// once and about twice this size.
const BATCH_BYTES: usize = 1 << 20;

/// Collects the rows of one proposal to one region.
#[derive(Default)]
pub struct AppendBuilder {
    pub appends: Vec<Append>,
    pub payloads: Vec<Payload>,
}

impl AppendBuilder {
    /// Adds rows for one partition. If the caller has `rows` as an IPC stream already, passing that
    /// as `encoded` saves encoding them again. Large rows take long, so call it on a blocking
    /// thread.
    pub fn add(
        &mut self,
        partition: PartitionId,
        class: RetentionClass,
        producer: Option<ProducerSequence>,
        rows: &Rows,
        encoded: Option<Bytes>,
    ) -> Result<()> {
        if rows.count() == 0 {
            return Ok(());
        }
        let bytes = encoded.as_ref().map_or_else(|| ipc::data_bytes(&rows.batch), Bytes::len);
        let rows_per_batch = rows.count().div_ceil((bytes / BATCH_BYTES).max(1));
        let mut batches = Vec::new();
        for start in (0..rows.count()).step_by(rows_per_batch) {
            let part = rows.slice(start, rows_per_batch.min(rows.count() - start));
            let encoded = match &encoded {
                Some(whole) if part.count() == rows.count() => whole.clone(),
                _ => ipc::encode(&part.batch)?,
            };
            // Rows are compressed once, here. The same bytes then go to the journal, the followers
            // and backups, and undecoded to a consumer of an unfiltered topic that accepts LZ4.
            let stored = ipc::compress(&encoded).unwrap_or_else(|| encoded.clone());
            batches.push((self.payloads.len() as u32, Summary::of(&part, &encoded, &stored)));
            self.payloads.push(Payload { class, partition, rows: stored });
        }
        self.appends.push(Append { partition, class, producer, batches });
        Ok(())
    }

    /// Adds rows for the partition of `rejected` that lies in `region`. See
    /// [`Catalog::rejected_for`].
    pub fn add_rejected(
        &mut self,
        rejected: &Stream,
        region: usize,
        rows: RecordBatch,
    ) -> Result<()> {
        let partition = PartitionId::new(rejected.id, region as u16);
        self.add(partition, rejected.retention_class(), None, &rows.into(), None)
    }

    /// The proposal that appends all the rows.
    pub fn into_proposal(self, now_nanos: i64) -> Proposal<Command> {
        Proposal {
            command: Command::Append { now_nanos, appends: self.appends },
            payloads: self.payloads,
        }
    }
}

/// Rows that are split by partition, under the indexes of their regions.
#[derive(Default)]
pub struct RoutedRows(pub BTreeMap<usize, AppendBuilder>);

impl RoutedRows {
    /// Splits `batch` by the stream's key. If the stream has no key, `affinity` chooses the
    /// partition. `encoded` is as in [`AppendBuilder::add`].
    pub fn add(
        &mut self,
        catalog: &Catalog,
        stream: &Stream,
        batch: &RecordBatch,
        affinity: &[u8],
        encoded: Option<Bytes>,
        mut producer: impl FnMut(PartitionId) -> ProducerSequence,
    ) -> Result<()> {
        let layout = &stream.layout;
        for (index, rows) in layout.partitioning.split(&layout.schema, batch, affinity)? {
            let partition = PartitionId::new(stream.id, index);
            let encoded = encoded.clone().filter(|_| rows.num_rows() == batch.num_rows());
            let region = self.0.entry(catalog.region_of(stream, index)).or_default();
            region.add(
                partition,
                stream.retention_class(),
                Some(producer(partition)),
                &rows.into(),
                encoded,
            )?;
        }
        Ok(())
    }

    /// Adds rows that are known to belong in the partition of `stream` with this index.
    pub fn add_to(
        &mut self,
        catalog: &Catalog,
        stream: &Stream,
        index: u16,
        rows: &Rows,
        producer: ProducerSequence,
    ) -> Result<()> {
        let region = self.0.entry(catalog.region_of(stream, index)).or_default();
        region.add(
            PartitionId::new(stream.id, index),
            stream.retention_class(),
            Some(producer),
            rows,
            None,
        )
    }
}
