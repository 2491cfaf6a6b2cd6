//! The rows that are leased to a poll.

use std::ops::Range;

use bytes::Bytes;
use itertools::Itertools;
use runnel_catalog::Epoch;
use runnel_leases::Failures;
use runnel_model::{Id, PartitionId};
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
    /// How many earlier deliveries of the rows have failed.
    #[serde(default)]
    pub(crate) failures: u32,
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
    /// The batch's payload, if the region has read it already.
    pub(crate) payload: Option<Bytes>,
}

impl AcquiredBatch {
    /// Separates rows that have failed a different number of times, so that no row shares the fate
    /// of an older message's.
    pub(crate) fn split_by(self, failures: &Failures) -> Vec<Self> {
        if !failures.has_any(self.partition) {
            return vec![self];
        }
        let mut pieces = Vec::<Self>::new();
        for Part { batch, runs, bytes, payload } in &self.parts {
            let counts = runs.iter().flat_map(|run| failures.of(self.partition, run));
            let by_count = counts.map(|(run, count)| (count, run)).into_group_map();
            for (count, runs) in by_count.into_iter().sorted_by_key(|(_, runs)| runs[0].start) {
                let part =
                    Part { batch: batch.clone(), runs, bytes: *bytes, payload: payload.clone() };
                match pieces.iter_mut().find(|piece| piece.failures == count) {
                    Some(piece) => piece.parts.push(part),
                    None => pieces.push(Self { parts: vec![part], failures: count, ..self }),
                }
            }
        }
        pieces
    }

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
