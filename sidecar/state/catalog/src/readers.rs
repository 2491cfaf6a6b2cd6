//! Works out which partitions each subscription and each stage reads.

use std::sync::Arc;

use itertools::Itertools;
use runnel_model::{Id, Mode, PartitionId};

use crate::{
    assignment::{Assignment, Extent},
    catalog::Catalog,
    records::{Stream, Subscription, Topic},
};

impl Catalog {
    /// The partitions that a subscription reads, including those of its table copies and its
    /// samples.
    pub fn assignments(&self, subscription: &Subscription) -> Arc<[Assignment]> {
        let compute = || {
            let topic = self.topics.get(subscription.topic).into_iter();
            topic.flat_map(|topic| self.assignments_of(subscription, topic)).collect()
        };
        self.derived.assignments_by_subscription.get_or_compute(subscription.id, compute)
    }

    /// The assignments of several subscriptions together.
    pub fn assignments_of_all<'a>(
        &self,
        subscriptions: impl Iterator<Item = &'a Arc<Subscription>>,
    ) -> Vec<Assignment> {
        subscriptions.flat_map(|subscription| self.assignments(subscription).to_vec()).collect()
    }

    /// The assignments of every subscription and stage that lie in the region.
    pub fn assignments_in(&self, region: usize) -> &[Assignment] {
        let by_region = self.derived.assignments_by_region.get_or_init(|| {
            let subscribed = self.assignments_of_all(self.subscriptions.iter()).into_iter();
            let staged = self.tasks().iter().map(|task| task.input.clone());
            subscribed.chain(staged).into_group_map_by(|assignment| assignment.region)
        });
        by_region.get(&region).map_or(&[], Vec::as_slice)
    }

    /// Whether a subscription or a stage reads the partition. A definition that is still waiting
    /// for another parent counts too.
    pub fn has_readers(&self, partition: PartitionId) -> bool {
        let all = self.derived.read_partitions.get_or_init(|| {
            let assignments =
                (0..self.cluster().regions).flat_map(|region| self.assignments_in(region.into()));
            let awaited = self.awaited_streams().into_iter().filter_map(|id| self.streams.get(id));
            assignments
                .map(|assignment| assignment.partition)
                .chain(awaited.flat_map(|stream| stream.partitions()))
                .collect()
        });
        all.contains(&partition)
    }

    /// The assignments of a subscription, or of the stage that writes the stream with this id.
    pub fn assignments_of_reader(&self, reader: Id) -> Vec<Assignment> {
        match self.subscriptions.get(reader) {
            Some(subscription) => self.assignments(subscription).to_vec(),
            None => self.stage(reader).iter().map(|task| task.input.clone()).collect(),
        }
    }

    /// The topic of the subscription with this id.
    pub fn topic_of(&self, subscription: Id) -> Option<&Arc<Topic>> {
        self.topics.get(self.subscriptions.get(subscription)?.topic)
    }

    fn assignments_of(&self, subscription: &Subscription, topic: &Topic) -> Vec<Assignment> {
        let streams = self.streams_covered_by(topic);
        let mut assignments = streams
            .iter()
            .flat_map(|stream| self.stream_assignments(subscription, topic, stream))
            .collect_vec();
        let Some(samples) = subscription.samples else { return assignments };
        for assignment in &mut assignments {
            assignment.sampled_into = Some(assignment.partition.copy_for(samples));
        }
        let outputs =
            assignments.iter().unique_by(|input| input.sampled_into).map(|input| Assignment {
                partition: input.partition.copy_for(samples),
                extent: Extent::Whole,
                seek: None,
                sampled_into: None,
                ..input.clone()
            });
        let outputs = outputs.collect_vec();
        [assignments, outputs].concat()
    }

    /// What a subscription reads of one stream. A table's copy comes before its changes.
    fn stream_assignments(
        &self,
        subscription: &Subscription,
        topic: &Topic,
        stream: &Arc<Stream>,
    ) -> Vec<Assignment> {
        let seek = subscription.seek.filter(|seek| stream.id < seek.id);
        let rows = |extent| {
            self.partitions(subscription.id, stream, extent)
                .map(move |assignment| Assignment { seek, ..assignment })
        };
        let copy = || rows(Extent::Past).map(Assignment::of_copy);
        let is_older = stream.id < subscription.id;
        // An edit of the topic may have brought the stream in after its first rows were removed.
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

    pub(crate) fn partitions(
        &self,
        reader: Id,
        stream: &Arc<Stream>,
        extent: Extent,
    ) -> impl Iterator<Item = Assignment> {
        stream.partitions().map(move |partition| {
            let region = self.region_of(stream, partition.index);
            Assignment {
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
