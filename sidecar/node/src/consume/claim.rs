//! The rows that a poll is given, before they are read.

use std::ops::Range;

use arrow::{
    array::{AsArray, BooleanArray},
    datatypes::TimestampNanosecondType,
};
use bytes::Bytes;
use runnel_language::Rows;
use runnel_model::{Id, PartitionId, Schema, TopicSettings};
use runnel_storage::PayloadKey;
use serde::{Deserialize, Serialize};

use crate::{
    catalog::Epoch,
    error::Result,
    region::{Batch, Commit},
};

/// Rows of one partition: of one stored batch for a message of records, and of several for a file.
#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    pub(super) region: usize,
    pub(super) reader: Id,
    pub(super) partition: PartitionId,
    pub(super) epoch: Epoch,
    pub(super) parts: Vec<Part>,
}

/// Rows of one stored batch or, if none is to be read, of several that begin with it.
#[derive(Serialize, Deserialize)]
pub(super) struct Part {
    pub(super) batch: Batch,
    pub(super) runs: Vec<Range<u64>>,
    /// About their size, with the nulls of columns that the batch was written without. It is 0 if
    /// the topic surely shows none of them, and then they are not read.
    pub(super) bytes: u64,
}

/// What a topic shows of a [`Part`].
pub(super) struct Shown {
    pub(super) rows: Rows,
    pub(super) runs: Vec<Range<u64>>,
}

impl Claim {
    pub(super) fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes).sum()
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.parts.iter().flat_map(|part| part.runs.iter().cloned())
    }

    pub(super) fn parts_to_read(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| part.bytes > 0)
    }

    pub(super) fn payload_keys(&self) -> impl Iterator<Item = PayloadKey> {
        self.parts_to_read().map(|part| part.batch.payload_key(self.partition))
    }

    pub(super) fn commit_of_nothing(&self) -> Commit {
        Commit::of_nothing(self.reader, self.partition, self.epoch)
    }

    pub(super) fn passed_over(&self) -> Commit {
        Commit { passed: self.runs().collect(), ..self.commit_of_nothing() }
    }
}

/// The batch's rows at `runs` that are within the topic's times, with the columns of `schema`.
pub(super) fn show(
    batch: &Batch,
    runs: &[Range<u64>],
    payload: Bytes,
    topic: &TopicSettings,
    schema: &Schema,
) -> Result<Shown> {
    let (stored, is_whole) = (batch.decode(payload)?, topic.shows_whole(&batch.summary.times));
    let (mut parts, mut shown_runs) = (Vec::new(), Vec::new());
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
    Ok(Shown { rows: Rows::concat(schema, &parts)?, runs: shown_runs })
}
