//! Works out which partitions each subscription and each stage reads.

use std::{ops::Range, sync::Arc};

use itertools::Itertools;
use runnel_model::{Id, Mode, PartitionId};

use crate::{
    assignment::{Assignment, Extent},
    catalog::Catalog,
    reading::Reading,
    records::{Stream, Subscription, Topic},
};

impl Catalog {
    /// The streams that a subscription reads, including its table copies and its samples.
    pub fn readings(&self, subscription: &Subscription) -> Arc<[Reading]> {
        let compute = || {
            let topic = self.topics.get(subscription.topic).into_iter();
            topic.flat_map(|topic| self.readings_of(subscription, topic)).collect()
        };
        self.derived.readings_by_subscription.get_or_compute(subscription.id, compute)
    }

    /// The partitions of those streams.
    pub fn assignments(
        &self,
        subscription: &Subscription,
    ) -> impl Iterator<Item = Assignment> + use<> {
        let readings = self.readings(subscription);
        (0..readings.len()).flat_map(move |index| readings[index].clone().assignments())
    }

    /// The assignments of every subscription and stage that lie in the region.
    pub fn assignments_in(&self, region: usize) -> impl Iterator<Item = Assignment> {
        let subscribed =
            self.subscriptions.iter().flat_map(|subscription| self.readings(subscription).to_vec());
        let subscribed = subscribed.flat_map(move |reading| {
            reading.indexes_in(region).map(move |index| reading.assignment(index))
        });
        let staged = self.tasks().iter().map(|task| &task.input);
        subscribed.chain(staged.filter(move |input| input.region == region).cloned())
    }

    /// The assignments of every subscription and stage that reads the partition.
    pub fn readers_of(&self, partition: PartitionId) -> impl Iterator<Item = Assignment> {
        let by_stream = self.derived.readings_by_stream.get_or_init(|| {
            let all = self
                .subscriptions
                .iter()
                .flat_map(|subscription| self.readings(subscription).to_vec());
            all.into_group_map_by(|reading| reading.stream.id)
        });
        let stages = self.derived.stages_by_partition.get_or_init(|| {
            self.tasks()
                .iter()
                .map(|task| task.input.clone())
                .into_group_map_by(|input| input.partition)
        });
        let readings = by_stream.get(&partition.stream).into_iter().flatten();
        readings
            .filter(move |reading| reading.has(partition))
            .map(move |reading| reading.assignment(partition.index))
            .chain(stages.get(&partition).into_iter().flatten().cloned())
    }

    /// Whether a subscription or a stage reads the partition. A definition that is still waiting
    /// for another parent counts too.
    pub fn has_readers(&self, partition: PartitionId) -> bool {
        self.readers_of(partition).next().is_some()
            || partition.copy_for.is_none() && self.awaited_streams().contains(&partition.stream)
    }

    /// The assignments of a subscription, or of the stage that writes the stream with this id.
    pub fn assignments_of_reader(&self, reader: Id) -> impl Iterator<Item = Assignment> {
        let subscribed = self
            .subscriptions
            .get(reader)
            .into_iter()
            .flat_map(|subscription| self.assignments(subscription));
        subscribed.chain(self.stage(reader).iter().map(|task| task.input.clone()))
    }

    /// The topic of the subscription with this id.
    pub fn topic_of(&self, subscription: Id) -> Option<&Arc<Topic>> {
        self.topics.get(self.subscriptions.get(subscription)?.topic)
    }

    fn readings_of(&self, subscription: &Subscription, topic: &Topic) -> Vec<Reading> {
        let streams = self.streams_covered_by(topic);
        let births =
            streams.iter().flat_map(|stream| stream.births().map(move |birth| (stream, birth)));
        let inputs = births
            .flat_map(|(stream, birth)| self.stream_readings(subscription, topic, stream, birth))
            .collect_vec();
        let sampled = inputs.iter().filter(|_| subscription.samples.is_some());
        let outputs = sampled.unique_by(|input| input.stream.id).map(|input| Reading {
            copy_for: subscription.samples,
            ..self.reading(subscription.id, &input.stream, Extent::Whole)
        });
        inputs.iter().cloned().chain(outputs).collect()
    }

    /// What a subscription reads of the partitions that a stream got when the id `born` was taken. A table's copy
    /// comes before its changes.
    fn stream_readings(
        &self,
        subscription: &Subscription,
        topic: &Topic,
        stream: &Arc<Stream>,
        (born, indexes): (Id, Range<u16>),
    ) -> Vec<Reading> {
        let seek = subscription.seek.filter(|seek| born < seek.id);
        let rows = |extent| Reading {
            indexes: indexes.clone(),
            seek,
            samples: subscription.samples,
            ..self.reading(subscription.id, stream, extent)
        };
        let copy = || rows(Extent::Past).of_copy();
        let is_older = born < subscription.id;
        // An edit of the topic may have brought the stream in after its first rows were removed.
        let may_have_begun = is_older || born < topic.edited;
        match topic.settings.mode() {
            Mode::Snapshot if !is_older => Vec::new(),
            Mode::Snapshot if stream.is_table() => vec![copy()],
            Mode::Snapshot => vec![rows(Extent::Past)],
            Mode::Incremental if is_older => vec![rows(Extent::Future)],
            Mode::Live if stream.is_table() && (may_have_begun || seek.is_some()) => {
                vec![copy(), rows(Extent::Future)]
            }
            Mode::Incremental | Mode::Live if may_have_begun => vec![rows(Extent::Kept)],
            Mode::Incremental | Mode::Live => vec![rows(Extent::Whole)],
        }
    }

    pub(crate) fn reading(&self, reader: Id, stream: &Arc<Stream>, extent: Extent) -> Reading {
        Reading {
            reader,
            stream: stream.clone(),
            indexes: 0..stream.layout.partitioning.count,
            copy_for: None,
            extent,
            seek: None,
            samples: None,
            regions: self.cluster().regions,
        }
    }
}
