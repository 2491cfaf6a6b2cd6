use std::ops::Range;

use bytes::Bytes;
use runnel_language::{Change, Tally};
use runnel_model::{Id, PartitionId};
use runnel_storage::RetentionClass;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Bookmark, Boundary, Clock, Sampling, Turn, batch::Summary};
use crate::catalog::Epoch;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    /// The proposer's, which explains the command.
    pub(super) catalog_version: u64,
    pub(super) command: Command,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    /// Stale if any append would skip one of its writer's batches.
    Append {
        now_nanos: i64,
        appends: Vec<Append>,
    },
    /// Stale unless it follows the stage's last step, and starts where the stage stands.
    Step {
        now_nanos: i64,
        step: Box<Step>,
    },
    /// Stale unless it follows the processor's last step.
    Sample {
        now_nanos: i64,
        step: Box<SampleStep>,
    },
    /// Moves clocks forward.
    Advance(Vec<(PartitionId, Clock)>),
    /// Drops the table's rows under these keys, unless they have been written since.
    Sweep {
        partition: PartitionId,
        keys: Vec<Bytes>,
        before_nanos: i64,
    },
    /// Fixes where readers begin. A reader that has begun is left alone, unless its epoch is over.
    Start(Vec<Marker>),
    Commit {
        now_nanos: i64,
        commits: Vec<Commit>,
    },
    /// A Kafka producer's batch. It is placed once, and only in its turn.
    Produce {
        now_nanos: i64,
        turn: Turn,
        append: Append,
    },
    /// A Kafka group's commit.
    Bookmark(Vec<(Id, PartitionId, Bookmark)>),
    /// Hides the rows before these places from queries and from new readers.
    Expire(Vec<(PartitionId, Boundary)>),
    /// Drops a partition's first batches, which end at these positions.
    Trim {
        partition: PartitionId,
        ends: Vec<u64>,
    },
    /// Drops records of a partition that is no longer in the catalog, and at last the partition.
    Erase {
        partition: PartitionId,
        keys: Vec<Bytes>,
        is_last: bool,
    },
    ForgetReaders(Vec<(Id, PartitionId)>),
    /// Drops the marks under these keys, unless they have been renewed.
    ForgetClients {
        before_nanos: i64,
        keys: Vec<Bytes>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Append {
    pub(crate) partition: PartitionId,
    pub(crate) class: RetentionClass,
    pub(crate) stamp: Option<Stamp>,
    /// Each with its slot among the proposal's payloads.
    pub(crate) batches: Vec<(u32, Summary)>,
}

/// Lets a partition drop an append that it has seen before.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) writer: Writer,
    pub(crate) sequence: u64,
    /// A sequence that must have arrived first, or 0. Were this append stored without that one,
    /// the retry of that one would be taken for a repeat.
    pub(crate) after: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Writer {
    Client(Uuid),
    /// A stage that feeds an exchange, working on this partition of its input.
    Stage {
        source: PartitionId,
    },
}

/// A stage's input position, state changes and output rows, which commit together.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) reader: Id,
    pub(crate) input: PartitionId,
    pub(crate) number: u64,
    /// Empty if it only closes windows.
    pub(crate) positions: Range<u64>,
    pub(crate) greatest_time: Option<i64>,
    /// None for an exchange, whose rows went ahead to their own regions.
    pub(crate) effects: Option<Effects>,
    pub(crate) rows_out: u64,
    pub(crate) tally: Tally,
}

/// What a step does to the partition that it writes.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Effects {
    pub(crate) partition: PartitionId,
    pub(crate) rows: Option<Append>,
    pub(crate) table: Vec<Change>,
    pub(crate) state: Vec<Change>,
    pub(crate) clock: Clock,
}

/// What a subscription's processor has read, kept and remembered, which commit together.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SampleStep {
    pub(crate) reader: Id,
    pub(crate) input: PartitionId,
    pub(crate) positions: Range<u64>,
    /// As it is after the step.
    pub(crate) sampling: Sampling,
    pub(crate) samples: PartitionId,
    pub(crate) output: Option<Append>,
    pub(crate) devices: Vec<(Bytes, Bytes)>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Marker {
    pub(crate) reader: Id,
    pub(crate) partition: PartitionId,
    pub(crate) epoch: Epoch,
    pub(crate) reads: Reads,
    /// The position to go on from, or as near to it as the reader may come.
    pub(crate) seek: Option<u64>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Reads {
    /// Every row that the partition has had or will have.
    Whole,
    /// The rows that have not expired at the marker, and those after it.
    Kept,
    /// The rows that have not expired at the marker.
    Past,
    /// The rows after the marker.
    Future,
    /// The rows from this position up to the marker. Each epoch has a copy of its own.
    Copy { from: u64 },
}

/// Rows that a subscription is done with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub(crate) reader: Id,
    pub(crate) partition: PartitionId,
    pub(crate) epoch: Epoch,
    pub(crate) delivered: Vec<Range<u64>>,
    /// What the topic does not show.
    pub(crate) passed: Vec<Range<u64>>,
    /// What retention took, as a poll has reported.
    pub(crate) lost: Vec<Range<u64>>,
    /// What the group's user may not read.
    pub(crate) skipped: Vec<Range<u64>>,
}

impl Commit {
    pub(crate) fn of_nothing(reader: Id, partition: PartitionId, epoch: Epoch) -> Self {
        Self {
            reader,
            partition,
            epoch,
            delivered: Vec::new(),
            passed: Vec::new(),
            lost: Vec::new(),
            skipped: Vec::new(),
        }
    }

    /// Leaves out the empty ones, which a client could have put in a receipt.
    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        [&self.delivered, &self.passed, &self.lost, &self.skipped]
            .into_iter()
            .flatten()
            .filter(|run| !run.is_empty())
            .cloned()
    }
}
