//! The commands in a region's Raft log.
//!
//! They are stored with their fields by position and their variants by name, so neither may change
//! without a migration.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use runnel_catalog::Epoch;
use runnel_language::{Change, SkippedRows};
use runnel_model::{Id, PartitionId};
use runnel_storage::RetentionClass;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    arrival::Arrival,
    batch::{Batch, Summary},
    boundary::Boundary,
    clock::Clock,
    kafka_progress::CommittedOffset,
    log::Log,
    producer::KafkaSequence,
    sampling::Sampling,
};

/// What a region's Raft log holds: a command, and the catalog version that it was based on.
#[derive(Debug, Serialize, Deserialize)]
pub struct VersionedCommand {
    /// The version of the proposer's catalog, which knows every stream and reader in the command.
    pub catalog_version: u64,
    pub command: Command,
}

/// One atomic change to a region. Each `now_nanos` is the proposer's wall clock.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Appends rows to partitions. The whole command is stale if any append would skip one of its
    /// producer's batches, is of a generation that has ended, or is held off by `GuardIntegers`.
    Append { now_nanos: i64, appends: Vec<Append> },
    /// Commits a step of a pipeline's stage. It is stale unless it follows the stage's last step,
    /// and starts at the stage's first unread position.
    Step { now_nanos: i64, step: Box<Step> },
    /// Commits a step of a subscription's processor. It is stale unless it follows the last one.
    Sample { now_nanos: i64, step: Box<SampleStep> },
    /// Moves the clocks of stages forward.
    AdvanceClocks(Vec<(PartitionId, Clock)>),
    /// Deletes the table's rows under these keys, unless they were written at or after
    /// `before_nanos`.
    DeleteExpiredRows { partition: PartitionId, keys: Vec<Bytes>, before_nanos: i64 },
    /// Fixes where readers begin. A marker is ignored if its reader has already begun in the
    /// marker's epoch, or in a later one.
    Start(Vec<Marker>),
    /// Records the rows that subscriptions have finished with.
    Commit { now_nanos: i64, commits: Vec<Commit> },
    /// Appends a batch of an idempotent Kafka producer, only once and only in sequence.
    Produce { now_nanos: i64, kafka_sequence: KafkaSequence, append: Append },
    /// Stores the offsets that Kafka groups have committed, by subscription and partition.
    CommitOffsets(Vec<(Id, PartitionId, CommittedOffset)>),
    /// Hides the rows before these boundaries from queries and from new readers.
    Expire(Vec<(PartitionId, Boundary)>),
    /// Removes a partition's first batches and blocks, which end at these positions.
    Trim { partition: PartitionId, ends: Vec<u64> },
    /// Removes one page of the records of a partition that is no longer in the catalog. With
    /// `is_last`, it removes the partition itself.
    Erase { partition: PartitionId, keys: Vec<Bytes>, is_last: bool },
    /// Removes the progress of these readers in these partitions.
    ForgetReaders(Vec<(Id, PartitionId)>),
    /// Removes the producer states under these keys, unless their producers have written at or
    /// after `before_nanos`.
    ForgetProducers { before_nanos: i64, keys: Vec<Bytes> },
    /// Commits rows of a subscription, and appends them to `_rejected`. It is stale if any of the
    /// rejected rows is finished already, so that none is appended twice.
    Reject { now_nanos: i64, rejection: Box<Rejection> },
    /// Records how often rows were delivered without being committed. No count ever falls.
    CountFailures(Vec<FailedDeliveries>),
    /// Moves a partition's repacking past its next batches. It is stale if they are not the next.
    Repack { now_nanos: i64, repack: Box<Repack> },
    /// Removes the batches before `end` from a partition's first block, which ends at `block_end`.
    /// Their rows keep their space until the whole block is trimmed.
    TrimBlock { partition: PartitionId, block_end: u64, end: u64 },
    /// Sets a cursor to `value` if it is at `expected`. The outcome has the cursor's value afterwards.
    SwapCursor { partition: PartitionId, id: Uuid, expected: u64, value: u64 },
    /// Makes a partition refuse rows of a generation before this one. The outcome has the partition's end.
    Seal { partition: PartitionId, generation: u16 },
    /// Adds or removes a processor's states for devices that a raise has moved.
    MoveDevices(Box<MovedDevices>),
    /// Makes a partition refuse integers beyond 2^53 from writers whose catalog was older than this.
    /// They would not know that a column is about to become a double, which would round those.
    GuardIntegers { partition: PartitionId, catalog_version: u64 },
}

/// Devices that come to a partition, or leave it. One that is there already, or gone, is passed over.
#[derive(Debug, Serialize, Deserialize)]
pub struct MovedDevices {
    pub reader: Id,
    /// The command is ignored in any other epoch.
    pub epoch: Epoch,
    pub input: PartitionId,
    pub samples: PartitionId,
    /// Each device's state, or `None` if it leaves, and whether that holds a row back.
    pub devices: Vec<(Change, bool)>,
}

/// Consecutive batches of a partition, and what becomes of them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Repack {
    pub(crate) partition: PartitionId,
    pub(crate) positions: Range<u64>,
    pub(crate) arrivals: RangeInclusive<Arrival>,
    /// `None` if they are left as they were written.
    pub(crate) block: Option<NewBlock>,
}

/// A block, whose rows are its proposal's only payload.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NewBlock {
    pub(crate) record: Batch,
    /// The size of the payloads that it replaces.
    pub(crate) replaced_bytes: u64,
    /// The positions at which the spans end that it replaces.
    pub(crate) span_ends: Vec<u64>,
}

/// The batches that one command adds to one partition.
#[derive(Debug, Serialize, Deserialize)]
pub struct Append {
    pub partition: PartitionId,
    pub class: RetentionClass,
    pub producer: Option<ProducerSequence>,
    /// For each batch, the index of its payload in the proposal, and its summary.
    pub batches: Vec<(u32, Summary)>,
}

/// An append's place among those of its producer, by which a partition drops a repeat.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ProducerSequence {
    pub writer: Writer,
    /// An append is a repeat unless this is greater than the last sequence that the partition has
    /// stored for the writer.
    pub sequence: u64,
    /// The sequence of an earlier append that the partition must have stored first, or 0 if there
    /// is none. If this append could overtake the earlier one, a retry of the earlier one would be
    /// taken for a repeat, and its rows would be lost.
    pub after: u64,
    /// The generation of its stream by whose partitions the rows were split.
    #[serde(default)]
    pub generation: u16,
    /// The writer's catalog version, if a client's rows have an integer beyond 2^53. See
    /// [`Command::GuardIntegers`].
    #[serde(default)]
    pub large_integers_as_of: Option<u64>,
}

impl ProducerSequence {
    /// Whether the append was prepared before a seal or a guard that `log` has had since.
    pub(crate) fn is_outdated_for(&self, log: Log) -> bool {
        self.generation < log.generation
            || self.large_integers_as_of.is_some_and(|version| version < log.large_integers_since)
    }
}

/// The identity of a producer.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Writer {
    /// A client or a forwarder, under an id of its own choosing.
    Client(Uuid),
    /// A stage that sends rows to an exchange, while it works on this partition of its input.
    Stage { source: PartitionId },
}

/// One step of a stage. Its input position, state changes and output rows commit together.
#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    /// Identifies the stage as a reader. It is the id of the stream that the stage writes.
    pub reader: Id,
    pub input: PartitionId,
    /// Counts the stage's steps in this partition, from 1.
    pub number: u64,
    /// The input that the step read. It is empty if the step only closes windows.
    pub positions: Range<u64>,
    /// The new value of [`crate::Progress::greatest_time`].
    pub greatest_time: Option<i64>,
    /// `None` if the stage writes an exchange, and has not changed its state.
    pub effects: Option<Effects>,
    pub rows_out: u64,
    pub skipped: SkippedRows,
    /// The rows that the stage could not use, for this region's partition of `_rejected`.
    #[serde(default)]
    pub rejected: Option<Append>,
}

/// What a step does to the partition that it writes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Effects {
    pub partition: PartitionId,
    /// The rows for an exchange are not here. They are sent to their own regions before the step.
    pub rows: Option<Append>,
    /// The rows to put in the table, or to remove from it.
    pub table: Vec<Change>,
    /// The same for the state of the stage's aggregate or join.
    pub state: Vec<Change>,
    pub clock: Clock,
}

/// One step of a subscription's processor. Its input position, its samples and its state for each
/// device commit together.
///
/// Samples are stored, because whether a row is kept can depend on later rows, and must not change
/// when the row is delivered again.
#[derive(Debug, Serialize, Deserialize)]
pub struct SampleStep {
    pub reader: Id,
    pub input: PartitionId,
    pub positions: Range<u64>,
    /// The processor's progress after the step.
    pub sampling: Sampling,
    /// The partition that holds the samples and the devices' states.
    pub samples: PartitionId,
    pub output: Option<Append>,
    /// The key and the new state of each device that the step has seen.
    pub devices: Vec<(Bytes, Bytes)>,
    /// How many input rows the topic's filter failed on.
    #[serde(default)]
    pub rejected_rows: u64,
    /// Those rows, for `_rejected`.
    #[serde(default)]
    pub rejected: Option<Append>,
}

/// Rows of one partition that a subscription gives up on.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rejection {
    /// Names the subscription, and the rows around the rejected ones that are committed with them.
    pub commit: Commit,
    pub positions: Vec<Range<u64>>,
    /// `None` for rows that were read from `_rejected`, and so never return there.
    pub rows: Option<Append>,
}

/// How many deliveries of a partition's rows to a subscription have ended without a commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedDeliveries {
    pub reader: Id,
    pub partition: PartitionId,
    /// The counts are ignored after a later seek.
    pub epoch: Epoch,
    pub counts: Vec<(Range<u64>, u32)>,
}

/// Starts a reader in a partition, or moves it to a new epoch after a seek.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Marker {
    pub reader: Id,
    pub partition: PartitionId,
    pub epoch: Epoch,
    pub reads: Reads,
    /// For a seek, the position to continue from. If the reader may not read there, it moves to the
    /// nearest position that it may read.
    pub seek: Option<u64>,
}

/// Which rows a marker gives to its reader.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Reads {
    /// Every row that the partition has had or will have.
    Whole,
    /// The stored rows that have not expired when the marker is applied, and all later rows.
    Kept,
    /// The stored rows that have not expired when the marker is applied, and no later rows.
    Past,
    /// The rows after the marker.
    Future,
    /// The rows of a table's copy, from this position up to the marker. Each epoch has a copy of
    /// its own.
    Copy { from: u64 },
    /// The rows from this position on.
    From(u64),
}

/// The positions in one partition that a subscription has finished with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub reader: Id,
    pub partition: PartitionId,
    /// The epoch in which the rows were handed out. The commit is ignored after a later seek.
    pub epoch: Epoch,
    /// Rows that a consumer has received and committed.
    pub delivered: Vec<Range<u64>>,
    /// Rows that the topic's filters leave out.
    pub passed: Vec<Range<u64>>,
    /// Rows that retention removed, and whose loss a poll has reported.
    pub lost: Vec<Range<u64>>,
    /// Rows that the group's user may not read.
    pub skipped: Vec<Range<u64>>,
    /// Skipped rows that the user may now read. They become unfinished again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub regained: Vec<Range<u64>>,
}

impl Commit {
    /// A commit of no rows.
    pub fn empty(reader: Id, partition: PartitionId, epoch: Epoch) -> Self {
        Self {
            reader,
            partition,
            epoch,
            delivered: Vec::new(),
            passed: Vec::new(),
            lost: Vec::new(),
            skipped: Vec::new(),
            regained: Vec::new(),
        }
    }

    /// The positions that it finishes. Empty ranges are left out, since a client could have put
    /// some in a receipt.
    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        [&self.delivered, &self.passed, &self.lost, &self.skipped]
            .into_iter()
            .flatten()
            .filter(|run| !run.is_empty())
            .cloned()
    }
}
