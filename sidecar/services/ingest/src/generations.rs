//! Keeps a write from being stored twice when its retry comes after a raise of the stream's partitions.
//!
//! A partition recognises a repeat by its sequence, but the retried rows now go to other partitions. So a writer
//! has an id of its own in each generation, and a session first reads how far it got in the earlier ones.

use arrow::{
    array::{BooleanArray, RecordBatch},
    compute::filter_record_batch,
};
use runnel_catalog::{Catalog, Stream};
use runnel_error::Result;
use runnel_model::{Invalid, Partitioning, limits, time};
use runnel_region::Writer;
use uuid::Uuid;

use crate::service::Ingest;

/// What one writer has stored in a stream's earlier generations. That no longer changes.
pub(crate) struct EarlierWrites {
    pub(crate) writer: Uuid,
    pub(crate) generation: u16,
    /// For each generation, how it spread its rows, and the writer's last sequence in each partition.
    stored: Vec<(Partitioning, Vec<u64>)>,
}

/// Only the end of the id changes, since its start may mark it as that of a single request.
pub(crate) fn writer_in(generation: u16, writer: Uuid) -> Writer {
    Writer::Client(Uuid::from_u128(writer.as_u128() ^ (u128::from(generation) << 48)))
}

impl Ingest {
    pub(crate) async fn earlier_writes(
        &self,
        catalog: &Catalog,
        stream: &Stream,
        writer: Uuid,
    ) -> Result<EarlierWrites> {
        let forgotten_nanos = self.env.unix_nanos() - time::nanos(limits::PRODUCER_STATE_RETENTION);
        let mut stored = Vec::new();
        for ((generation, raise), partitioning) in
            (0..).zip(&stream.raises).zip(stream.partitionings())
        {
            if raise.nanos > forgotten_nanos {
                let writer = writer_in(generation, writer);
                stored.push((
                    partitioning,
                    self.partitions.last_sequences(catalog, stream, &raise.ends, writer).await?,
                ));
            }
        }
        Ok(EarlierWrites { writer, generation: stream.generation(), stored })
    }
}

impl EarlierWrites {
    /// The rows of the batch with this `sequence` that are not stored yet.
    pub(crate) fn leave_out(
        &self,
        stream: &Stream,
        mut rows: RecordBatch,
        sequence: u64,
        affinity: &[u8],
    ) -> Result<RecordBatch> {
        for (partitioning, last) in &self.stored {
            if last.iter().any(|last| sequence <= *last) {
                let targets = partitioning.targets(&stream.layout.schema, &rows, affinity)?;
                let is_new = targets.iter().map(|index| Some(sequence > last[usize::from(*index)]));
                rows = filter_record_batch(&rows, &BooleanArray::from_iter(is_new))
                    .map_err(Invalid::from)?;
            }
        }
        Ok(rows)
    }
}
