//! Cutting rows into the batches of a proposal.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use bytes::Bytes;
use runnel_consensus::{Payload, Proposal};
use runnel_language::Rows;
use runnel_model::{PartitionId, ipc};
use runnel_storage::RetentionClass;

use super::{Append, Command, Stamp, batch::Summary};
use crate::{
    catalog::{Catalog, Stream},
    error::Result,
};

/// A stored batch is what a consumer gets as one message, so larger ones are cut to about this.
const BATCH_BYTES: usize = 1 << 20;

/// The rows of one proposal to one region, as they are gathered.
#[derive(Default)]
pub(crate) struct Outgoing {
    pub(crate) appends: Vec<Append>,
    pub(crate) payloads: Vec<Payload>,
}

impl Outgoing {
    /// `encoded` spares the encoding if it is `rows` already.
    pub(crate) fn add(
        &mut self,
        partition: PartitionId,
        class: RetentionClass,
        stamp: Option<Stamp>,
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
            // Here and only here, so that the journal, the blobs, the followers and consumers all gain.
            let stored = ipc::compress(&encoded).unwrap_or_else(|| encoded.clone());
            batches.push((self.payloads.len() as u32, Summary::of(&part, &encoded, &stored)));
            self.payloads.push(Payload { class, partition, rows: stored });
        }
        self.appends.push(Append { partition, class, stamp, batches });
        Ok(())
    }

    pub(crate) fn into_proposal(self, now_nanos: i64) -> Proposal<Command> {
        Proposal {
            command: Command::Append { now_nanos, appends: self.appends },
            payloads: self.payloads,
        }
    }
}

/// Rows on their way to the regions of their partitions.
#[derive(Default)]
pub(crate) struct Routed(pub(crate) BTreeMap<usize, Outgoing>);

impl Routed {
    /// Rows of a stream with no key go where `affinity` takes them. `encoded` is as in [`Outgoing::add`].
    pub(crate) fn add(
        &mut self,
        catalog: &Catalog,
        stream: &Stream,
        batch: &RecordBatch,
        affinity: &[u8],
        encoded: Option<Bytes>,
        mut stamp: impl FnMut(PartitionId) -> Stamp,
    ) -> Result<()> {
        let layout = &stream.layout;
        for (index, rows) in layout.partitioning.split(&layout.schema, batch, affinity)? {
            let partition = PartitionId::new(stream.id, index);
            let encoded = encoded.clone().filter(|_| rows.num_rows() == batch.num_rows());
            let region = self.0.entry(catalog.region_of(stream, index)).or_default();
            region.add(
                partition,
                stream.retention_class(),
                Some(stamp(partition)),
                &rows.into(),
                encoded,
            )?;
        }
        Ok(())
    }
}
