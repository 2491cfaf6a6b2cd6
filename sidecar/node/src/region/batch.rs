use std::{
    collections::BTreeMap,
    ops::{Range, RangeInclusive},
};

use arrow::{
    array::{AsArray, Int64Array, RecordBatch},
    compute::{max, min},
    datatypes::TimestampNanosecondType,
};
use bytes::Bytes;
use runnel_consensus::{Payload, Proposal};
use runnel_language::Rows;
use runnel_model::{PartitionId, Schema, ipc};
use runnel_storage::{PayloadKey, RetentionClass};
use serde::{Deserialize, Serialize};

use super::{Append, Boundary, Command, Stamp};
use crate::{
    catalog::{Catalog, Stream},
    error::{Result, error},
};

/// A stored batch is what a consumer gets as one message, so larger ones are cut to about this.
const BATCH_BYTES: usize = 1 << 20;

/// Where a batch stands in its region's log. This orders batches across partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub(crate) entry: u64,
    pub(crate) slot: u32,
}

/// A partition's record of one stored batch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub(crate) start: u64,
    pub(super) bytes_before: u64,
    pub(super) offset_before: u64,
    /// In this batch or an earlier one. Unlike the times themselves, it can be searched.
    pub(super) greatest_time_so_far: i64,
    pub(crate) class: RetentionClass,
    pub(crate) arrival: Arrival,
    pub(crate) arrival_nanos: i64,
    pub(crate) summary: Summary,
}

/// What can be known of a batch without decoding it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Summary {
    rows: u64,
    pub(crate) bytes: u64,
    /// Columns are stored in the stream's order, so as many as the stream has are all of them.
    pub(crate) columns: usize,
    pub(crate) times: RangeInclusive<i64>,
    /// Inherited offsets, each as its step from the one before, which keeps them small.
    offset_steps: Option<Vec<i64>>,
}

impl Batch {
    pub(crate) fn positions(&self) -> Range<u64> {
        self.start..self.start + self.summary.rows
    }

    /// Where it starts.
    pub(crate) fn boundary(&self) -> Boundary {
        Boundary {
            position: self.start,
            bytes_before: self.bytes_before,
            offset: self.offset_before,
            arrival_nanos: self.arrival_nanos,
        }
    }

    pub(crate) fn payload_key(&self, partition: PartitionId) -> PayloadKey {
        let Arrival { entry, slot } = self.arrival;
        PayloadKey { class: self.class, entry, slot, partition }
    }

    pub(crate) fn decode(&self, payload: Bytes) -> Result<Rows> {
        let batch = ipc::decode(payload).map_err(|cause| error!(Damaged, "{cause}"))?;
        Ok(Rows { batch, offsets: Some(self.offsets()) })
    }

    /// Those of the `decoded` rows that are at `positions`, with exactly the columns of `schema`.
    pub(crate) fn part(
        &self,
        decoded: &Rows,
        positions: &Range<u64>,
        schema: &Schema,
    ) -> Result<Rows> {
        let rows = decoded.slice(
            (positions.start - self.start) as usize,
            (positions.end - positions.start) as usize,
        );
        Ok(Rows { batch: schema.align(&rows.batch)?, ..rows })
    }

    /// The offset after its last row's.
    pub(crate) fn end_offset(&self) -> u64 {
        let inherited = |steps: &Vec<i64>| steps.iter().sum::<i64>().cast_unsigned() + 1;
        self.summary.offset_steps.as_ref().map_or(self.positions().end, inherited)
    }

    pub(crate) fn offsets(&self) -> Int64Array {
        match &self.summary.offset_steps {
            None => self.positions().map(u64::cast_signed).collect(),
            Some(steps) => Int64Array::from_iter_values(steps.iter().scan(0, |offset, step| {
                *offset += step;
                Some(*offset)
            })),
        }
    }
}

impl Summary {
    fn of(rows: &Rows, encoded: &Bytes) -> Self {
        let times = rows.batch.column(0).as_primitive::<TimestampNanosecondType>();
        let offset_steps = rows.offsets.as_ref().map(|offsets| {
            let previous = [0].iter().chain(offsets.values());
            offsets
                .values()
                .iter()
                .zip(previous)
                .map(|(offset, previous)| offset - previous)
                .collect()
        });
        Self {
            rows: rows.count() as u64,
            bytes: encoded.len() as u64,
            columns: rows.batch.num_columns(),
            times: min(times).unwrap_or(i64::MIN)..=max(times).unwrap_or(i64::MAX),
            offset_steps,
        }
    }
}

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
            batches.push((self.payloads.len() as u32, Summary::of(&part, &encoded)));
            self.payloads.push(Payload { class, partition, rows: encoded });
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
