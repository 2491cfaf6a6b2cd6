//! The part of a region that is kept in memory, and questions about its readers.

use std::{
    ops::Range,
    sync::{Arc, LazyLock},
};

use imbl::OrdMap;
use runnel_catalog::{Cursor, Extent};
use runnel_model::{Id, PartitionId};
use runnel_storage::PayloadKey;
use serde::{Deserialize, Serialize};

use crate::{
    arrival::Arrival, clock::Clock, kafka_progress::KafkaProgress, log::Log,
    producer::KafkaProducer, progress::Progress, repacking::Repacking, replay::ReplayCheckpoint,
};

/// The progress of a reader that has read nothing, and needs no marker.
static UNREAD: LazyLock<Arc<Progress>> = LazyLock::new(Arc::default);

/// The state machine of a region. Cheap to clone. Batches and tables are not in memory, and are
/// read through a [`crate::RegionReplica`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RegionState {
    /// A catalog of this version or later knows every stream and reader in this state.
    ///
    /// A node's catalog can lag. So take the state first, and then a catalog of at least this
    /// version: with an older one, a new stream's rows would look like those of a deleted stream.
    pub catalog_version: u64,
    pub(crate) logs: OrdMap<PartitionId, Log>,
    pub(crate) repackings: OrdMap<PartitionId, Arc<Repacking>>,
    pub(crate) clocks: OrdMap<PartitionId, Clock>,
    pub(crate) progress: OrdMap<(Id, PartitionId), Arc<Progress>>,
    pub(crate) kafka_progress: OrdMap<(Id, PartitionId), Arc<KafkaProgress>>,
}

/// What a partition remembers of a producer, to recognise its repeats.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ProducerState {
    /// The last sequence that was stored.
    pub(crate) sequence: u64,
    pub(crate) seen_nanos: i64,
    /// Set for a Kafka producer, which does not use `sequence`.
    pub(crate) producer: Option<KafkaProducer>,
}

impl RegionState {
    /// A partition's log, which is empty if the partition is unknown.
    pub fn log(&self, partition: PartitionId) -> Log {
        self.find_log(partition).unwrap_or_default()
    }

    /// A partition's log. `None` before its first append or clock, and after it is erased.
    pub fn find_log(&self, partition: PartitionId) -> Option<Log> {
        self.logs.get(&partition).copied()
    }

    /// The logs of all partitions in the region.
    pub fn logs(&self) -> impl Iterator<Item = (PartitionId, Log)> {
        self.logs.iter().map(|(partition, log)| (*partition, *log))
    }

    /// The clock of the stage that writes the partition.
    pub fn clock(&self, partition: PartitionId) -> Clock {
        self.clocks.get(&partition).copied().unwrap_or_default()
    }

    /// How far the partition has been repacked.
    pub fn repacking(&self, partition: PartitionId) -> Arc<Repacking> {
        self.repackings.get(&partition).cloned().unwrap_or_default()
    }

    /// Whether the partition still has its rows in this payload, which must then stay in the store.
    pub fn holds(&self, payload: &PayloadKey) -> bool {
        let is_replaced = || {
            !payload.class.is_of_blocks()
                && self.repacking(payload.partition).has_replaced(payload.into())
        };
        self.has_rows_of(payload) && !is_replaced()
    }

    /// Whether the payload's rows are still in their partition, either in it or in a block.
    pub fn has_rows_of(&self, payload: &PayloadKey) -> bool {
        // An entry that was never committed leaves a payload too, which no later trim may come to pass.
        let has_batches = |log: &Log| log.start < log.end || log.bytes > 0;
        let Some(log) = self.find_log(payload.partition).filter(has_batches) else { return false };
        match payload.class.is_of_blocks() {
            true => Some(payload.entry) > self.repacking(payload.partition).trimmed_block,
            false => Some(Arrival::from(payload)) > log.trimmed,
        }
    }

    /// Every reader and partition that has progress or a committed offset.
    pub fn readers(&self) -> impl Iterator<Item = (Id, PartitionId)> {
        self.progress.keys().chain(self.kafka_progress.keys()).copied()
    }

    /// The number of [`Self::readers`].
    pub fn reader_count(&self) -> usize {
        self.progress.len() + self.kafka_progress.len()
    }

    /// A Kafka subscription's progress. `None` until its group commits in the partition.
    pub fn kafka_progress(&self, reader: Id, partition: PartitionId) -> Option<&KafkaProgress> {
        self.kafka_progress.get(&(reader, partition)).map(Arc::as_ref)
    }

    /// The progress of every Kafka subscription in every partition.
    pub fn all_kafka_progress(&self) -> impl Iterator<Item = &KafkaProgress> {
        self.kafka_progress.values().map(Arc::as_ref)
    }

    /// A reader's progress in every partition, including those that it no longer reads.
    pub fn all_progress_of(&self, reader: Id) -> impl Iterator<Item = &Progress> {
        let from_first = self.progress.range((reader, PartitionId::new(Id(0), 0))..);
        from_first.take_while(move |((id, _), _)| *id == reader).map(|(_, progress)| &**progress)
    }

    /// A reader's progress in the cursor's epoch. `None` until the marker for that epoch has been
    /// applied, except that a reader of the whole partition needs no marker before its first seek.
    pub fn progress(&self, cursor: impl Into<Cursor>) -> Option<Arc<Progress>> {
        let Cursor { reader, partition, extent, until, epoch } = cursor.into();
        let progress = self.find_progress(reader, partition);
        let progress = progress.or_else(|| (extent == Extent::Whole).then(|| UNREAD.clone()));
        let progress = progress.filter(|progress| progress.epoch >= epoch)?;
        Some(until.map(|end| Arc::new(progress.ending_at(end))).unwrap_or(progress))
    }

    /// A reader's stored progress, in whatever epoch.
    pub fn find_progress(&self, reader: Id, partition: PartitionId) -> Option<Arc<Progress>> {
        self.progress.get(&(reader, partition)).cloned()
    }

    /// Sets a reader's progress. Readers that have not moved since their markers can number millions, so
    /// it shares the memory of an equal progress: in the reader's previous partition, or of the previous
    /// reader in this one.
    pub(crate) fn share_progress(&mut self, key: (Id, PartitionId), progress: Progress) {
        let (reader, partition) = key;
        let before = |key| self.progress.range(..key).next_back();
        let of_previous_reader = || {
            let ((previous, _), _) = before((reader, PartitionId::new(Id(0), 0)))?;
            self.progress.get(&(*previous, partition))
        };
        let is_equal = |other: &&Arc<Progress>| ***other == progress;
        let equal = before(key)
            .map(|(_, other)| other)
            .filter(is_equal)
            .or_else(|| of_previous_reader().filter(is_equal));
        let shared = equal.cloned().unwrap_or_else(|| Arc::new(progress));
        self.progress.insert(key, shared);
    }

    /// The first position that a reader may still need. Before its marker, it may need any.
    pub fn first_needed(&self, cursor: impl Into<Cursor>) -> u64 {
        let cursor = cursor.into();
        let log = self.log(cursor.partition);
        let Some(progress) = self.progress(cursor) else { return log.start };
        let unread = progress.first_pending(log);
        self.replay_position(cursor.reader, &progress)
            .map_or(unread, |input| input.max(log.start).min(unread))
    }

    /// The input position from which a processor's uncommitted samples could be made again. `None`
    /// if all its samples are committed.
    pub(crate) fn replay_position(&self, reader: Id, input: &Progress) -> Option<u64> {
        let checkpoint = input.checkpoint?;
        Some(checkpoint.input_position(self.first_uncommitted(reader, &checkpoint)?))
    }

    /// The position of the first sample that the reader has not committed.
    pub(crate) fn first_uncommitted(
        &self,
        reader: Id,
        checkpoint: &ReplayCheckpoint,
    ) -> Option<u64> {
        self.find_progress(reader, checkpoint.samples)
            .unwrap_or_default()
            .first_unfinished(checkpoint.end)
    }

    /// The positions that a reader has still to read. There are none before its marker.
    pub fn pending(&self, cursor: impl Into<Cursor>) -> Vec<Range<u64>> {
        let cursor = cursor.into();
        self.progress(cursor)
            .map(|progress| progress.pending(self.log(cursor.partition)))
            .unwrap_or_default()
    }
}
