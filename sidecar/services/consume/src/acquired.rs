//! The rows that are leased to a poll, and the topic's filter on them once they are read.

use std::ops::Range;

use arrow::{
    array::{AsArray, BooleanArray},
    datatypes::TimestampNanosecondType,
};
use bytes::Bytes;
use runnel_catalog::Epoch;
use runnel_error::Result;
use runnel_language::Rows;
use runnel_model::{Id, PartitionId, Schema, TopicSettings};
use runnel_region::{Batch, Commit};
use runnel_storage::PayloadKey;
use serde::{Deserialize, Serialize};

/// Leased rows of one partition. They are from one stored batch if the topic delivers records, and
/// may be from several if it delivers files.
#[derive(Serialize, Deserialize)]
pub(crate) struct AcquiredBatch {
    pub(crate) region: usize,
    pub(crate) reader: Id,
    pub(crate) partition: PartitionId,
    pub(crate) epoch: Epoch,
    pub(crate) parts: Vec<Part>,
}

/// Rows of one stored batch. If the topic filters all of them out, the runs may go on through later
/// batches that it filters out too.
#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) batch: Batch,
    pub(crate) runs: Vec<Range<u64>>,
    /// The rows' estimated size, with nulls for the columns that were added after the batch was
    /// written. It is 0 if the topic is sure to filter out all the rows, and then they are not read.
    pub(crate) bytes: u64,
}

/// The rows of a [`Part`] that pass the topic's filter, and their positions.
pub(crate) struct FilteredRows {
    pub(crate) rows: Rows,
    pub(crate) runs: Vec<Range<u64>>,
}

impl AcquiredBatch {
    pub(crate) fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes).sum()
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.parts.iter().flat_map(|part| part.runs.iter().cloned())
    }

    pub(crate) fn parts_to_read(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| part.bytes > 0)
    }

    pub(crate) fn payload_keys(&self) -> impl Iterator<Item = PayloadKey> {
        self.parts_to_read().map(|part| part.batch.payload_key(self.partition))
    }

    pub(crate) fn empty_commit(&self) -> Commit {
        Commit::empty(self.reader, self.partition, self.epoch)
    }

    /// A commit that lists all the rows as `passed`, so that none of them counts as delivered.
    pub(crate) fn commit_as_passed(&self) -> Commit {
        Commit { passed: self.runs().collect(), ..self.empty_commit() }
    }
}

/// Decodes the batch's rows at `runs` that are within the topic's times, with the columns of `schema`.
pub(crate) fn filter_rows(
    batch: &Batch,
    runs: &[Range<u64>],
    payload: Bytes,
    topic: &TopicSettings,
    schema: &Schema,
) -> Result<FilteredRows> {
    let stored = batch.decode(payload)?;
    let is_whole = topic.shows_whole(&batch.summary.times);
    let mut parts = Vec::new();
    let mut shown_runs = Vec::new();
    for run in runs {
        let rows = batch.part(&stored, run, schema)?;
        let times = rows.batch.column(0).as_primitive::<TimestampNanosecondType>();
        let is_shown =
            BooleanArray::from_unary(times, |time| is_whole || topic.times().contains(&time));
        let slices = is_shown.values().set_slices();
        shown_runs
            .extend(slices.map(|(start, end)| run.start + start as u64..run.start + end as u64));
        parts.push(rows.filter(&is_shown)?);
    }
    Ok(FilteredRows { rows: Rows::concat(schema, &parts)?, runs: shown_runs })
}
