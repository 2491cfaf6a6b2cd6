//! From a stored batch to a message, and from its receipt back to a commit.

use std::ops::{Range, RangeInclusive};

use arrow::{
    array::{AsArray, BooleanArray, Int64Array},
    datatypes::TimestampNanosecondType,
};
use bytes::Bytes;
use runnel_model::{Id, PartitionId, ipc};
use runnel_proto::Message;
use runnel_storage::{PayloadKey, codec};
use serde::{Deserialize, Serialize};

use super::offers::Want;
use crate::{
    catalog::{Stream, Tap, Topic},
    error::{Result, error},
    region::{Batch, Commit, PAGE_CELLS},
};

const NULL_BYTES: u64 = 8;
const NULL_COLUMN_BYTES: u64 = 100;

/// Rows of one stored batch, for one poll.
#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    pub(super) region: usize,
    pub(super) reader: Id,
    pub(super) partition: PartitionId,
    pub(super) positions: Range<u64>,
    /// About the size of its message, with the nulls of columns that the batch was written without.
    pub(super) bytes: u64,
    batch: Batch,
}

impl Claim {
    /// As much of `free` as lies in `batch` and makes a message of bounded size.
    pub(super) fn new(region: usize, want: &Want, batch: Batch, free: Range<u64>) -> Self {
        let Tap { reader, partition, .. } = want.tap;
        let missing = want.columns.saturating_sub(batch.summary.columns) as u64;
        let most_rows = PAGE_CELLS as u64 / missing.max(1);
        let positions = free.start..free.end.min(batch.positions().end).min(free.start + most_rows);
        let rows = positions.end - positions.start;
        let bytes = batch.summary.bytes + missing * (NULL_COLUMN_BYTES + rows * NULL_BYTES);
        Self { region, reader, partition, positions, bytes, batch }
    }

    pub(super) fn payload_key(&self) -> PayloadKey {
        self.batch.payload_key(self.partition)
    }

    /// Whether the batch's summary leaves it possible that `times` shows any of its rows.
    pub(super) fn may_overlap(&self, times: &RangeInclusive<i64>) -> bool {
        let stored = &self.batch.summary.times;
        stored.start() <= times.end() && times.start() <= stored.end()
    }

    /// What commits the claim, of which the topic showed the `delivered` runs.
    pub(super) fn receipt(&self, delivered: Vec<Range<u64>>) -> Commit {
        let Self { reader, partition, .. } = *self;
        Commit { reader, partition, positions: self.positions.clone(), delivered }
    }

    /// The rows and columns that `topic` shows, or none if it shows no row.
    pub(super) fn message(
        &self,
        payload: Bytes,
        topic: &Topic,
        stream: &Stream,
    ) -> Result<Option<Message>> {
        let Self { batch, positions, .. } = self;
        let (times, stored, schema) =
            (topic.settings.times(), &batch.summary, &stream.layout.schema);
        let shown = topic.settings.columns_of(schema);
        let is_unfiltered = *positions == batch.positions()
            && times.contains(stored.times.start())
            && times.contains(stored.times.end())
            && [stored.columns, shown.columns().len()] == [schema.columns().len(); 2];
        if is_unfiltered {
            return self
                .wrap(topic, stream, payload, &batch.offsets(), vec![positions.clone()])
                .map(Some);
        }

        let rows = batch.part(&batch.decode(payload)?, positions, &shown)?;
        let event_times = rows.batch.column(0).as_primitive::<TimestampNanosecondType>();
        let is_shown = BooleanArray::from_unary(event_times, |time| times.contains(&time));
        let runs = is_shown.values().set_slices();
        let delivered =
            runs.map(|(start, end)| positions.start + start as u64..positions.start + end as u64);
        let rows = rows.filter(&is_shown)?;
        let Some(offsets) = rows.offsets.filter(|offsets| !offsets.is_empty()) else {
            return Ok(None);
        };
        self.wrap(topic, stream, ipc::encode(&rows.batch)?, &offsets, delivered.collect()).map(Some)
    }

    fn wrap(
        &self,
        topic: &Topic,
        stream: &Stream,
        rows: Bytes,
        offsets: &Int64Array,
        delivered: Vec<Range<u64>>,
    ) -> Result<Message> {
        let offsets = offsets.values();
        let first_offset = offsets.first().map_or(0, |first| first.cast_unsigned());
        let has_gaps = offsets.windows(2).any(|pair| pair[1] != pair[0] + 1);
        Ok(Message {
            topic: topic.name.to_string(),
            stream: stream.name.to_string(),
            partition: self.partition.index.into(),
            rows,
            first_offset,
            offsets: if has_gaps {
                offsets.iter().map(|it| it.cast_unsigned()).collect()
            } else {
                Vec::new()
            },
            receipt: codec::encode(&self.receipt(delivered))?,
        })
    }
}

pub(super) fn read_receipt(receipt: &[u8]) -> Result<Commit> {
    codec::decode(receipt).map_err(|_| error!(Invalid, "this is not the receipt of a message"))
}

/// The part of a commit that covers its first `rows` delivered rows.
pub(super) fn first_rows(commit: &Commit, rows: u64) -> Commit {
    let mut remaining = rows;
    let mut part = Commit { delivered: Vec::new(), ..commit.clone() };
    for run in &commit.delivered {
        let taken = run.end.saturating_sub(run.start).min(remaining);
        part.delivered.push(run.start..run.start + taken);
        remaining -= taken;
        if run.start + taken < run.end {
            part.positions.end = run.start + taken;
            break;
        }
    }
    part
}
