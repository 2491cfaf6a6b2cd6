//! From a stored batch to a message, and from its receipt back to a commit.

use std::ops::{Range, RangeInclusive};

use arrow::{
    array::{AsArray, BooleanArray, Int64Array},
    datatypes::TimestampNanosecondType,
};
use runnel_model::{Schema, ipc};
use runnel_proto::Message;
use runnel_storage::codec;

use crate::{
    catalog::{Feed, Topic},
    error::{Result, error},
    region::{Batch, Commit, PAGE_CELLS, Region},
};

const NULL_BYTES: u64 = 8;
const NULL_COLUMN_BYTES: u64 = 100;

/// Rows of one stored batch that a poll has leased.
pub(super) struct Claim {
    pub(super) feed: Feed,
    pub(super) batch: Batch,
    pub(super) positions: Range<u64>,
}

impl Claim {
    /// As much of `free` as lies in `batch` and makes a message of bounded size.
    pub(super) fn new(feed: Feed, batch: Batch, free: Range<u64>) -> Self {
        let missing = missing_columns(&feed, &batch);
        let most_rows = (PAGE_CELLS / missing.max(1)) as u64;
        let positions = free.start..free.end.min(batch.positions().end).min(free.start + most_rows);
        Self { feed, batch, positions }
    }

    /// About the size of its message, with the nulls of columns that the batch was written without.
    pub(super) fn bytes(&self) -> u64 {
        let missing = missing_columns(&self.feed, &self.batch);
        let rows = self.positions.end - self.positions.start;
        self.batch.summary.bytes + missing as u64 * (NULL_COLUMN_BYTES + rows * NULL_BYTES)
    }

    /// Whether the batch's summary leaves it possible that `times` shows any of its rows.
    pub(super) fn may_overlap(&self, times: &RangeInclusive<i64>) -> bool {
        let stored = &self.batch.summary.times;
        stored.start() <= times.end() && times.start() <= stored.end()
    }

    /// What commits the claim, of which the topic showed the `delivered` runs.
    pub(super) fn receipt(&self, delivered: Vec<Range<u64>>) -> Commit {
        let Feed { reader, partition, .. } = self.feed;
        Commit { reader, partition, positions: self.positions.clone(), delivered }
    }

    /// The rows that `topic` shows, as the columns `shown`, or none if it shows none. Blocks.
    pub(super) fn read(
        &self,
        region: &Region,
        topic: &Topic,
        shown: &Schema,
    ) -> Result<Option<Message>> {
        let Self { feed, batch, positions } = self;
        let (times, stored) = (topic.settings.times(), &batch.summary);
        if !self.may_overlap(times) {
            return Ok(None);
        }
        let width = feed.stream.layout.schema.columns().len();
        let is_unfiltered = *positions == batch.positions()
            && times.contains(stored.times.start())
            && times.contains(stored.times.end())
            && [stored.columns, shown.columns().len()] == [width; 2];
        if is_unfiltered {
            let rows = region.payload(feed.partition, batch)?;
            return self.message(topic, rows, &batch.offsets(), vec![positions.clone()]).map(Some);
        }

        let rows = region.rows(feed.partition, batch, positions, shown)?;
        let event_times = rows.batch.column(0).as_primitive::<TimestampNanosecondType>();
        let is_shown = BooleanArray::from_unary(event_times, |time| times.contains(&time));
        let runs = is_shown.values().set_slices();
        let delivered =
            runs.map(|(start, end)| positions.start + start as u64..positions.start + end as u64);
        let rows = rows.filter(&is_shown)?;
        let Some(offsets) = rows.offsets.filter(|offsets| !offsets.is_empty()) else {
            return Ok(None);
        };
        self.message(topic, ipc::encode(&rows.batch)?, &offsets, delivered.collect()).map(Some)
    }

    fn message(
        &self,
        topic: &Topic,
        rows: bytes::Bytes,
        offsets: &Int64Array,
        delivered: Vec<Range<u64>>,
    ) -> Result<Message> {
        let offsets = offsets.values();
        let first_offset = offsets.first().map_or(0, |first| first.cast_unsigned());
        let has_gaps = offsets.windows(2).any(|pair| pair[1] != pair[0] + 1);
        Ok(Message {
            topic: topic.name.to_string(),
            stream: self.feed.stream.name.to_string(),
            partition: self.feed.partition.index.into(),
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

fn missing_columns(feed: &Feed, batch: &Batch) -> usize {
    feed.stream.layout.schema.columns().len().saturating_sub(batch.summary.columns)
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
