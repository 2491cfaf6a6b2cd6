//! Who reads what: the partitions behind each subscription, and behind each stage of a pipeline.

use std::sync::Arc;

use itertools::Itertools;
use runnel_model::{Id, Mode, PartitionId};
use serde::{Deserialize, Serialize};

use super::{Catalog, Epoch, Seek, Stream, Subscription, Topic};

/// One partition, as one subscription or stage reads it.
#[derive(Debug, Clone)]
pub(crate) struct Feed {
    /// A subscription, or the stream that a stage writes.
    pub(crate) reader: Id,
    pub(crate) partition: PartitionId,
    pub(crate) stream: Arc<Stream>,
    pub(crate) region: usize,
    pub(crate) extent: Extent,
    /// The subscription's last, unless the partition came after it.
    pub(crate) seek: Option<Seek>,
    /// Set if a processor reads these rows. Consumers get what it puts in that partition.
    pub(crate) sampled_into: Option<PartitionId>,
}

impl Feed {
    /// The reader's own copy of the table's partition.
    pub(super) fn of_copy(self) -> Self {
        Self { partition: self.partition.copy_for(self.reader), ..self }
    }
}

/// As much of a [`Feed`] as its region needs to know.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Tap {
    pub(crate) reader: Id,
    pub(crate) partition: PartitionId,
    pub(crate) extent: Extent,
    pub(crate) epoch: Epoch,
}

impl From<&Feed> for Tap {
    fn from(&Feed { reader, partition, extent, seek, .. }: &Feed) -> Self {
        Self { reader, partition, extent, epoch: seek.map(|seek| seek.id) }
    }
}

/// Which of a partition's rows a reader gets. All but `Whole` need a start marker in the region.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Extent {
    Whole,
    /// From the oldest row that has not expired.
    Kept,
    /// Likewise, but only those that arrived at or after this time.
    Since(i64),
    Past,
    Future,
}

impl Catalog {
    pub(crate) fn feeds(&self, subscription: &Subscription) -> Arc<[Feed]> {
        let compute = || {
            let topic = self.topics.get(subscription.topic).into_iter();
            topic.flat_map(|topic| self.feeds_of(subscription, topic)).collect()
        };
        self.derived.feeds_by_subscription.of(subscription.id, compute)
    }

    pub(crate) fn feeds_of_all<'a>(
        &self,
        subscriptions: impl Iterator<Item = &'a Arc<Subscription>>,
    ) -> Vec<Feed> {
        subscriptions.flat_map(|it| self.feeds(it).to_vec()).collect()
    }

    /// The feeds of every subscription and stage that lie in the region.
    pub(crate) fn feeds_in(&self, region: usize) -> &[Feed] {
        let by_region = self.derived.feeds_by_region.get_or_init(|| {
            let subscribed = self.feeds_of_all(self.subscriptions.iter()).into_iter();
            let staged = self.tasks().iter().map(|task| task.input.clone());
            subscribed.chain(staged).into_group_map_by(|feed| feed.region)
        });
        by_region.get(&region).map_or(&[], Vec::as_slice)
    }

    /// Counts a definition that still waits for another parent.
    pub(crate) fn has_readers(&self, partition: PartitionId) -> bool {
        let all = self.derived.read_partitions.get_or_init(|| {
            let feeds = (0..self.cluster().regions).flat_map(|region| self.feeds_in(region.into()));
            let awaited = self.awaited_streams().into_iter().filter_map(|id| self.streams.get(id));
            feeds.map(|feed| feed.partition).chain(awaited.flat_map(|it| it.partitions())).collect()
        });
        all.contains(&partition)
    }

    pub(crate) fn feeds_read_by(&self, reader: Id) -> Vec<Feed> {
        match self.subscriptions.get(reader) {
            Some(subscription) => self.feeds(subscription).to_vec(),
            None => self.stage(reader).iter().map(|task| task.input.clone()).collect(),
        }
    }

    pub(crate) fn topic_of(&self, subscription: Id) -> Option<&Arc<Topic>> {
        self.topics.get(self.subscriptions.get(subscription)?.topic)
    }

    fn feeds_of(&self, subscription: &Subscription, topic: &Topic) -> Vec<Feed> {
        let streams = self.streams_covered_by(topic);
        let mut feeds = streams
            .iter()
            .flat_map(|stream| self.stream_feeds(subscription, topic, stream))
            .collect_vec();
        let Some(samples) = subscription.samples else { return feeds };
        for feed in &mut feeds {
            feed.sampled_into = Some(feed.partition.copy_for(samples));
        }
        let outputs = feeds.iter().unique_by(|input| input.sampled_into).map(|input| Feed {
            partition: input.partition.copy_for(samples),
            extent: Extent::Whole,
            seek: None,
            sampled_into: None,
            ..input.clone()
        });
        let outputs = outputs.collect_vec();
        [feeds, outputs].concat()
    }

    /// A table's copy comes before its changes.
    fn stream_feeds(
        &self,
        subscription: &Subscription,
        topic: &Topic,
        stream: &Arc<Stream>,
    ) -> Vec<Feed> {
        let seek = subscription.seek.filter(|seek| stream.id < seek.id);
        let rows = |extent| {
            self.partitions(subscription.id, stream, extent).map(move |feed| Feed { seek, ..feed })
        };
        let copy = || rows(Extent::Past).map(Feed::of_copy);
        let is_older = stream.id < subscription.id;
        // An edit may be what brought the stream in, after its first rows had gone.
        let may_have_begun = is_older || stream.id < topic.edited;
        match topic.settings.mode() {
            Mode::Snapshot if !is_older => Vec::new(),
            Mode::Snapshot if stream.is_table() => copy().collect(),
            Mode::Snapshot => rows(Extent::Past).collect(),
            Mode::Incremental if is_older => rows(Extent::Future).collect(),
            Mode::Live if stream.is_table() && (may_have_begun || seek.is_some()) => {
                copy().chain(rows(Extent::Future)).collect()
            }
            Mode::Incremental | Mode::Live if may_have_begun => rows(Extent::Kept).collect(),
            Mode::Incremental | Mode::Live => rows(Extent::Whole).collect(),
        }
    }

    pub(super) fn partitions(
        &self,
        reader: Id,
        stream: &Arc<Stream>,
        extent: Extent,
    ) -> impl Iterator<Item = Feed> {
        stream.partitions().map(move |partition| {
            let region = self.region_of(stream, partition.index);
            Feed {
                reader,
                partition,
                stream: stream.clone(),
                region,
                extent,
                seek: None,
                sampled_into: None,
            }
        })
    }
}
