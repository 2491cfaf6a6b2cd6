use std::{ops::Range, sync::Arc};

use imbl::OrdMap;
use runnel_model::{Id, PartitionId};
use runnel_storage::PayloadKey;
use serde::{Deserialize, Serialize};

use super::{
    Clock, Log, Progress, batch::Arrival, bookmark::Bookmarked, producer::Producer, trail::Trail,
};
use crate::catalog::{Extent, Tap};

/// The part of a region that is kept in memory. Batches and tables are read from the store.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// A catalog of this version or a later one explains all that is here.
    pub(crate) catalog_version: u64,
    pub(super) logs: OrdMap<PartitionId, Log>,
    pub(super) clocks: OrdMap<PartitionId, Clock>,
    pub(super) progress: OrdMap<(Id, PartitionId), Arc<Progress>>,
    pub(super) bookmarks: OrdMap<(Id, PartitionId), Arc<Bookmarked>>,
}

/// The last that a partition has seen of a writer.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) sequence: u64,
    pub(super) seen_nanos: i64,
    /// In place of the sequence, for a Kafka producer.
    pub(super) producer: Option<Producer>,
}

impl State {
    pub(crate) fn log(&self, partition: PartitionId) -> Log {
        self.find_log(partition).unwrap_or_default()
    }

    /// None before any command has named the partition, and once it is erased.
    pub(crate) fn find_log(&self, partition: PartitionId) -> Option<Log> {
        self.logs.get(&partition).copied()
    }

    pub(crate) fn logs(&self) -> impl Iterator<Item = (PartitionId, Log)> {
        self.logs.iter().map(|(partition, log)| (*partition, *log))
    }

    pub(crate) fn clock(&self, partition: PartitionId) -> Clock {
        self.clocks.get(&partition).copied().unwrap_or_default()
    }

    /// Whether a partition still has the batch whose payload this is.
    pub(crate) fn holds(&self, payload: &PayloadKey) -> bool {
        let arrival = Arrival { entry: payload.entry, slot: payload.slot };
        self.find_log(payload.partition).is_some_and(|log| Some(arrival) > log.trimmed)
    }

    pub(crate) fn readers(&self) -> impl Iterator<Item = (Id, PartitionId)> {
        self.progress.keys().chain(self.bookmarks.keys()).copied()
    }

    pub(crate) fn bookmark(&self, reader: Id, partition: PartitionId) -> Option<&Bookmarked> {
        self.bookmarks.get(&(reader, partition)).map(Arc::as_ref)
    }

    /// In every partition, also those that the reader no longer reads.
    pub(crate) fn all_progress_of(&self, reader: Id) -> impl Iterator<Item = &Progress> {
        let from_first = self.progress.range((reader, PartitionId::new(Id(0), 0))..);
        from_first.take_while(move |((id, _), _)| *id == reader).map(|(_, progress)| &**progress)
    }

    /// None until the feed's marker is in, if it needs one.
    pub(crate) fn progress(&self, feed: impl Into<Tap>) -> Option<Arc<Progress>> {
        let Tap { reader, partition, extent, epoch } = feed.into();
        let progress = self.find_progress(reader, partition);
        let progress = progress.or_else(|| (extent == Extent::Whole).then(Arc::default));
        progress.filter(|progress| progress.epoch >= epoch)
    }

    pub(crate) fn find_progress(
        &self,
        reader: Id,
        partition: PartitionId,
    ) -> Option<Arc<Progress>> {
        self.progress.get(&(reader, partition)).cloned()
    }

    /// The first position that the feed's reader may still need. Before its marker, that is any.
    pub(crate) fn first_needed(&self, feed: impl Into<Tap>) -> u64 {
        let feed = feed.into();
        let log = self.log(feed.partition);
        let Some(progress) = self.progress(feed) else { return log.start };
        let unread = progress.first_pending(log);
        self.input_behind_samples(feed.reader, &progress)
            .map_or(unread, |input| input.max(log.start).min(unread))
    }

    /// None if all that a processor has made of this `input` is committed.
    pub(super) fn input_behind_samples(&self, reader: Id, input: &Progress) -> Option<u64> {
        let trail = input.trail?;
        Some(trail.input_behind(self.first_uncommitted(reader, &trail)?))
    }

    pub(super) fn first_uncommitted(&self, reader: Id, trail: &Trail) -> Option<u64> {
        self.find_progress(reader, trail.samples).unwrap_or_default().first_undone(trail.end)
    }

    /// The positions that the feed's reader has still to read.
    pub(crate) fn pending(&self, feed: impl Into<Tap>) -> Vec<Range<u64>> {
        let feed = feed.into();
        self.progress(feed)
            .map(|progress| progress.pending(self.log(feed.partition)))
            .unwrap_or_default()
    }
}
