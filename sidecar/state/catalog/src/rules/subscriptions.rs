//! The rules for subscriptions.

use std::{sync::Arc, time::Duration};

use runnel_error::{Result, error};
use runnel_model::{Id, Label, Mode, PartitionId, Position, Processor};

use crate::{
    catalog::Catalog,
    draft::Draft,
    records::{Owner, Seek, Subscription, Topic},
};

/// A snapshot stops holding its rows when it has had no consumer for this long.
const SNAPSHOT_IDLE_TIMEOUT: Duration = Duration::from_hours(7 * 24);
/// The time of a snapshot's last consumer is updated at most this often, to save transactions.
const ATTENDANCE_INTERVAL: Duration = Duration::from_hours(1);

impl Subscription {
    /// The ids that its own partitions have as `copy_for`: those of its samples and its table
    /// copies.
    pub fn copy_ids(&self) -> impl Iterator<Item = Id> + use<> {
        self.samples.into_iter().chain([self.id])
    }

    /// For a snapshot: whether it has had no consumer for so long that it no longer holds its rows.
    pub fn is_abandoned(&self, now_nanos: i64) -> bool {
        self.is_unattended_for(SNAPSHOT_IDLE_TIMEOUT + ATTENDANCE_INTERVAL, now_nanos)
    }

    fn is_unattended_for(&self, duration: Duration, now_nanos: i64) -> bool {
        i128::from(now_nanos - self.attended_nanos) >= duration.as_nanos().cast_signed()
    }
}

impl Catalog {
    /// Whether the partition holds rows that would not be made again: a processor's samples, or a
    /// stage's copy of a table. Of the partitions with a `copy_for`, only a subscription's copy of
    /// a table has the id of a subscription there.
    pub fn holds_samples(&self, partition: PartitionId) -> bool {
        partition.copy_for.is_some_and(|id| self.subscriptions.get(id).is_none())
    }

    /// The subscriptions to a Topic resource, or those that a ConsumerGroup resource lists.
    pub fn subscriptions_of(&self, owner: &Owner) -> impl Iterator<Item = &Arc<Subscription>> {
        let topics = self.topics.owned_by(owner);
        let of_group = self.groups.owned_by(owner).flat_map(|group| {
            let topics = group.topics.iter().filter_map(|topic| self.find_topic(topic));
            topics.filter_map(|topic| self.subscriptions.of_group(topic.id, &group.name))
        });
        topics.flat_map(|topic| self.subscriptions.of_topic(topic.id)).chain(of_group)
    }

    /// The subscription of a consumer that has already joined. If it is missing, it has been
    /// dropped since, and the error is `Stale`.
    pub fn subscription(
        &self,
        group: &Label,
        topic: &Label,
    ) -> Result<(&Arc<Topic>, &Arc<Subscription>)> {
        let found = self.topic_for(group, topic)?;
        let dropped = || error!(Stale, "the subscription of {group:?} to {topic:?} was dropped");
        Ok((found, self.subscriptions.of_group(found.id, group).ok_or_else(dropped)?))
    }
}

impl Draft {
    /// Returns the group's subscription to the topic, and creates it if there is none.
    pub fn subscribe(&mut self, group: &Label, topic: &Label) -> Result<Subscription> {
        let topic = self.topic_for(group, topic)?.clone();
        if let Some(subscription) = self.subscriptions.of_group(topic.id, group) {
            return Ok((**subscription).clone());
        }
        let subscription = Subscription {
            id: self.next_id(),
            topic: topic.id,
            group: group.clone(),
            label: format!("{}_{group}_{}", topic.name, self.now_nanos / 1_000_000),
            seek: None,
            samples: None,
            attended_nanos: self.now_nanos,
        };
        Ok(self.put_subscription(subscription, &topic))
    }

    /// Stores the subscription, with an id for its samples if the topic has a processor. It keeps
    /// that id if the processor is removed, since samples may still be waiting to be read.
    pub(crate) fn put_subscription(
        &mut self,
        mut subscription: Subscription,
        topic: &Topic,
    ) -> Subscription {
        if subscription.samples.is_none() && topic.settings.processor() != Processor::DoNothing {
            subscription.samples = Some(self.next_id());
        }
        self.put(subscription.clone());
        subscription
    }

    /// Starts a new epoch at `to`. A processor starts again, with new partitions for its samples.
    pub fn seek(&mut self, subscription: &Subscription, to: Position) {
        let seek = Seek { id: self.next_id(), to };
        let samples = subscription.samples.map(|_| self.next_id());
        self.put(Subscription {
            seek: Some(seek),
            samples,
            attended_nanos: self.now_nanos,
            ..subscription.clone()
        });
    }

    /// Records that a snapshot has a consumer now.
    pub(crate) fn record_attendance(&mut self, group: &Label, topic: &Label) {
        if let Ok((topic, subscription)) = self.subscription(group, topic)
            && topic.settings.mode() == Mode::Snapshot
            && subscription.is_unattended_for(ATTENDANCE_INTERVAL, self.now_nanos)
        {
            self.put(Subscription { attended_nanos: self.now_nanos, ..(**subscription).clone() });
        }
    }

    /// Removes a subscription, unless a ConsumerGroup lists its topic.
    pub fn drop_subscription(&mut self, subscription: &Subscription) -> Result<()> {
        let topic = self.topics.get(subscription.topic);
        let group = self.groups.find(&subscription.group);
        let declaring =
            group.filter(|group| topic.is_some_and(|topic| group.topics.contains(&topic.name)));
        self.check_owner(
            format_args!("subscription {:?}", subscription.label),
            declaring.map(|group| &group.owner),
            None,
        )?;
        self.remove(subscription.id);
        self.unbind_unused([subscription.group.clone()]);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use runnel_model::Parameters;
    use uuid::Uuid;

    use super::*;
    use crate::records::Registration;

    const DAY_NANOS: i64 = 24 * 3_600 * 1_000_000_000;

    #[test]
    fn a_snapshot_is_abandoned_a_week_after_its_last_consumer() {
        let name = "t".parse().unwrap();
        let mut draft = Draft::new(&Catalog::default(), 0);
        draft.create_topic(&name, Parameters::new(), false).unwrap();
        let subscription = draft.subscribe(&name, &name).unwrap();
        assert_eq!([7, 8].map(|day| subscription.is_abandoned(day * DAY_NANOS)), [false, true]);

        let mut draft = Draft::new(&draft, 5 * DAY_NANOS);
        let consumer = Registration {
            instance: Uuid::nil(),
            topics: vec![name.clone()],
            timeout: Duration::ZERO,
            is_connector: false,
        };
        draft.put_group_members(&name, [(name.clone(), consumer)].into());
        let (_, subscription) = draft.subscription(&name, &name).unwrap();
        assert_eq!([12, 13].map(|day| subscription.is_abandoned(day * DAY_NANOS)), [false, true]);
    }
}
