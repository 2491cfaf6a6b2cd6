//! A region on a store in a temporary folder, and short ways to build its commands.

use std::{
    ops::{Deref, Range},
    sync::{Arc, mpsc},
};

use arrow::array::{ArrayRef, RecordBatch, TimestampNanosecondArray};
use bytes::Bytes;
use runnel_catalog::Epoch;
use runnel_consensus::{ApplyContext, Outcome, StateMachine};
use runnel_language::SkippedRows;
use runnel_model::{Id, PartitionId};
use runnel_storage::{
    Changes, Durability, Folder, Namespace, Options, Records, RetentionClass, Side, Space, Store,
    codec,
};
use tempfile::TempDir;
use uuid::Uuid;

use crate::{
    batch::{Batch, Summary},
    clock::Clock,
    command::{
        Append, Command, Commit, Effects, FailedDeliveries, Marker, NewBlock, ProducerSequence,
        Reads, Rejection, Repack, SampleStep, Step, VersionedCommand, Writer,
    },
    keys,
    sampling::Sampling,
    state::RegionState,
};

pub(super) const READER: Id = Id(7);
pub(super) const INPUT: PartitionId = PartitionId { stream: Id(1), index: 0, copy_for: None };
pub(super) const OUTPUT: PartitionId = PartitionId { stream: Id(2), index: 0, copy_for: None };
pub(super) const SAMPLES: PartitionId = PartitionId { copy_for: Some(Id(8)), ..INPUT };
/// The size that every batch claims to have.
pub(super) const BATCH_BYTES: u64 = 100;

const SPACE: Space = Space::State(Side::Left);

pub(super) struct TestRegion {
    state: RegionState,
    next_entry: u64,
    namespace: Namespace,
    store: Store,
    _folder: TempDir,
}

impl Deref for TestRegion {
    type Target = RegionState;

    fn deref(&self) -> &RegionState {
        &self.state
    }
}

impl TestRegion {
    pub(super) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::open(Folder::open(folder.path()).unwrap(), Options::default()).unwrap();
        let state = RegionState::default();
        Self { state, next_entry: 1, namespace: Namespace(1), store, _folder: folder }
    }

    /// A region whose `INPUT` has `count` batches of two rows, from log entry 1 on.
    pub(super) fn with_batches(count: usize) -> Self {
        let mut region = Self::new();
        region.apply_together((0..count).map(|_| append(vec![rows(INPUT, 2)])));
        region
    }

    /// Starts again as an empty region, which is faster than opening another store.
    pub(super) fn reset(&mut self) {
        self.state = RegionState::default();
        self.namespace.0 += 1;
    }

    pub(super) fn records(&self) -> Records {
        self.store.records(self.namespace, SPACE)
    }

    /// Applies the commands as one batch of log entries, and checks that the stored records then
    /// load as the state that is in memory.
    pub(super) fn apply_together(
        &mut self,
        commands: impl IntoIterator<Item = Command>,
    ) -> Vec<Outcome> {
        let records = self.records();
        let mut changes = Changes::new(self.namespace, SPACE);
        let mut outcomes = Vec::new();
        for command in commands {
            // The catalog versions go up and down, as those of different proposers do.
            let versioned = VersionedCommand { catalog_version: self.next_entry % 5, command };
            let decoded = codec::decode(&codec::encode(&versioned).unwrap()).unwrap();
            let mut context = ApplyContext::new(self.next_entry, &mut changes, &records);
            outcomes.push(self.state.apply(decoded, &mut context).unwrap());
            self.next_entry += 1;
        }
        let (done, stored) = mpsc::channel();
        let report = move |result| done.send(result).unwrap();
        self.store.submit(changes, Durability::Visible, report).unwrap();
        stored.recv().unwrap().unwrap();

        let loaded = RegionState::load(&records).unwrap();
        assert_eq!(codec::encode(&loaded).unwrap(), codec::encode(&self.state).unwrap());
        outcomes
    }

    pub(super) fn try_apply(&mut self, command: Command) -> Outcome {
        self.apply_together([command])[0]
    }

    #[track_caller]
    pub(super) fn apply(&mut self, command: Command) {
        assert_eq!(self.try_apply(command), Outcome::Applied);
    }

    /// The keys of the records under `prefix`, without the prefix.
    pub(super) fn keys(&self, prefix: &[u8]) -> Vec<Bytes> {
        self.records().scan(prefix, ..).map(|record| record.unwrap().0).collect()
    }

    pub(super) fn table_keys(&self) -> Vec<Bytes> {
        self.keys(&keys::table_row(OUTPUT, &[]))
    }

    /// The positions of `INPUT` that `READER` has still to read.
    pub(super) fn unread(&self) -> Vec<u64> {
        let progress = self.find_progress(READER, INPUT).unwrap();
        progress.pending(self.log(INPUT)).into_iter().flatten().collect()
    }
}

/// One batch of `count` rows, from no particular producer.
pub(super) fn rows(partition: PartitionId, count: u64) -> Append {
    let encoded = Bytes::from_static(&[0; BATCH_BYTES as usize]);
    let batches = vec![(0, Summary::of(&times(count).into(), &encoded, &encoded))];
    Append { partition, class: RetentionClass::Lasting, producer: None, batches }
}

/// One row from a client that numbers its batches.
pub(super) fn sequenced(partition: PartitionId, sequence: u64, after: u64) -> Append {
    let producer = ProducerSequence {
        writer: Writer::Client(Uuid::nil()),
        sequence,
        after,
        generation: 0,
        large_integers_as_of: None,
    };
    Append { producer: Some(producer), ..rows(partition, 1) }
}

pub(super) fn append(appends: Vec<Append>) -> Command {
    Command::Append { now_nanos: 10, appends }
}

pub(super) fn start(epoch: Epoch, reads: Reads, seek: Option<u64>) -> Command {
    Command::Start(vec![Marker { reader: READER, partition: INPUT, epoch, reads, seek }])
}

pub(super) fn commit(partition: PartitionId, epoch: Epoch, delivered: Range<u64>) -> Command {
    let commit = Commit { delivered: vec![delivered], ..Commit::empty(READER, partition, epoch) };
    Command::Commit { now_nanos: 20, commits: vec![commit] }
}

/// A step that appends one row to `OUTPUT`, and writes the table row `key` at the time `number`.
pub(super) fn step(number: u64, positions: Range<u64>, key: &'static str) -> Command {
    let effects = Effects {
        partition: OUTPUT,
        rows: Some(rows(OUTPUT, 1)),
        table: vec![(key.into(), Some(number.to_be_bytes().to_vec().into()))],
        state: vec![(key.into(), Some("state".into()))],
        clock: Clock { horizon: number.cast_signed(), ..Clock::default() },
    };
    let step = Step {
        rejected: None,
        reader: READER,
        input: INPUT,
        number,
        positions,
        greatest_time: None,
        effects: Some(effects),
        rows_out: 1,
        skipped: SkippedRows::default(),
    };
    Command::Step { now_nanos: 30, step: Box::new(step) }
}

/// A processor's step that keeps one sample.
pub(super) fn sample(number: u64, positions: Range<u64>) -> Command {
    let step = SampleStep {
        reader: READER,
        input: INPUT,
        positions,
        sampling: Sampling { number, ..Sampling::default() },
        samples: SAMPLES,
        output: Some(rows(SAMPLES, 1)),
        devices: vec![("device".into(), "state".into())],
        rejected_rows: 0,
        rejected: None,
    };
    Command::Sample { now_nanos: 40, step: Box::new(step) }
}

/// Rejects rows of `INPUT`, and appends one row for them to `OUTPUT`.
pub(super) fn reject(epoch: Epoch, positions: Range<u64>) -> Command {
    let commit = Commit::empty(READER, INPUT, epoch);
    let rejection = Rejection { commit, positions: vec![positions], rows: Some(rows(OUTPUT, 1)) };
    Command::Reject { now_nanos: 50, rejection: Box::new(rejection) }
}

pub(super) fn count_failures(epoch: Epoch, positions: Range<u64>, count: u32) -> Command {
    let counts = vec![(positions, count)];
    Command::CountFailures(vec![FailedDeliveries {
        reader: READER,
        partition: INPUT,
        epoch,
        counts,
    }])
}

/// Passes up to `count` of the partition's next batches, with a block or without one.
pub(super) fn repack(
    region: &TestRegion,
    partition: PartitionId,
    count: usize,
    has_block: bool,
) -> Command {
    let start = region.repacking(partition).next(region.log(partition));
    let stored =
        region.records().scan(&keys::batches(partition), (start + 1).to_be_bytes().to_vec()..);
    let batches: Vec<Batch> =
        stored.take(count).map(|record| codec::decode(&record.unwrap().1).unwrap()).collect();
    let (Some(first), Some(last)) = (batches.first(), batches.last()) else {
        return Command::Start(Vec::new());
    };
    let positions = first.start..last.positions().end;
    let rows = times(positions.end.saturating_sub(positions.start)).into();
    let block = has_block.then(|| NewBlock {
        record: Batch::block_of(
            first,
            last,
            &batches,
            &rows,
            &"block".into(),
            RetentionClass::LastingBlocks,
        ),
        replaced_bytes: BATCH_BYTES * batches.len() as u64,
        span_ends: Vec::new(),
    });
    let repack = Repack { partition, positions, arrivals: first.arrival..=last.arrival, block };
    Command::Repack { now_nanos: 50, repack: Box::new(repack) }
}

fn times(count: u64) -> RecordBatch {
    let times = TimestampNanosecondArray::from_iter_values(0..count.cast_signed());
    RecordBatch::try_from_iter([("time", Arc::new(times) as ArrayRef)]).unwrap()
}
