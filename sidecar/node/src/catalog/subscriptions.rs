//! The rules for subscriptions.

use std::{sync::Arc, time::Duration};

use runnel_model::{Id, Label, Mode, PartitionId, Position, Processor};

use super::{Catalog, Draft, Owner, Seek, Subscription, Topic};
use crate::error::{Result, error};

/// A snapshot stops holding its rows when it has had no consumer for so long.
const SNAPSHOT_PATIENCE: Duration = Duration::from_hours(7 * 24);
const ATTENDANCE_INTERVAL: Duration = Duration::from_hours(1);

impl Subscription {
    /// What it has named the partitions of its own after.
    pub(crate) fn own_ids(&self) -> impl Iterator<Item = Id> + use<> {
        self.samples.into_iter().chain([self.id])
    }

    /// Only for a snapshot.
    pub(crate) fn is_abandoned(&self, now_nanos: i64) -> bool {
        self.is_unattended_for(SNAPSHOT_PATIENCE + ATTENDANCE_INTERVAL, now_nanos)
    }

    fn is_unattended_for(&self, duration: Duration, now_nanos: i64) -> bool {
        i128::from(now_nanos - self.attended_nanos) >= duration.as_nanos().cast_signed()
    }
}

impl Catalog {
    /// A subscription's copy of a table is named after it, and samples are not. A stage's copy counts as
    /// samples do: neither would be made again.
    pub(crate) fn holds_samples(&self, partition: PartitionId) -> bool {
        partition.copy_for.is_some_and(|id| self.subscriptions.get(id).is_none())
    }

    /// Those to a resource's topic, or of its group.
    pub(crate) fn subscriptions_of(
        &self,
        owner: &Owner,
    ) -> impl Iterator<Item = &Arc<Subscription>> {
        let topics = self.topics.owned_by(owner);
        let of_group = self.groups.owned_by(owner).flat_map(|group| {
            let topics = group.topics.iter().filter_map(|topic| self.find_topic(topic));
            topics.filter_map(|topic| self.subscriptions.of_group(topic.id, &group.name))
        });
        topics.flat_map(|topic| self.subscriptions.of_topic(topic.id)).chain(of_group)
    }

    /// For a consumer that has joined, and so knows that there was one.
    pub(crate) fn subscription(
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
    /// The group's subscription to the topic, which is made if there is none.
    pub(crate) fn subscribe(&mut self, group: &Label, topic: &Label) -> Result<Subscription> {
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

    /// Gives it a place for samples if the topic calls for one. It keeps that if the processor goes,
    /// since rows may be waiting there.
    pub(super) fn put_subscription(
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

    /// A processor starts afresh, in new partitions.
    pub(crate) fn seek(&mut self, subscription: &Subscription, to: Position) {
        let (seek, samples) =
            (Seek { id: self.next_id(), to }, subscription.samples.map(|_| self.next_id()));
        self.put(Subscription {
            seek: Some(seek),
            samples,
            attended_nanos: self.now_nanos,
            ..subscription.clone()
        });
    }

    pub(super) fn note_attendance(&mut self, group: &Label, topic: &Label) {
        if let Ok((topic, subscription)) = self.subscription(group, topic)
            && topic.settings.mode() == Mode::Snapshot
            && subscription.is_unattended_for(ATTENDANCE_INTERVAL, self.now_nanos)
        {
            self.put(Subscription { attended_nanos: self.now_nanos, ..(**subscription).clone() });
        }
    }

    pub(crate) fn drop_subscription(&mut self, subscription: &Subscription) -> Result<()> {
        let topic = self.topics.get(subscription.topic);
        let group = self.groups.find(&subscription.group);
        let lister =
            group.filter(|group| topic.is_some_and(|topic| group.topics.contains(&topic.name)));
        self.check_owner(
            format_args!("subscription {:?}", subscription.label),
            lister.map(|it| &it.owner),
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
    use crate::catalog::Enrolment;

    const DAY_NANOS: i64 = 24 * 3_600 * 1_000_000_000;

    #[test]
    fn a_snapshot_is_abandoned_a_week_after_its_last_consumer() {
        let (name, mut draft) = ("t".parse().unwrap(), Draft::new(&Catalog::default(), 0));
        draft.create_topic(&name, Parameters::new(), false).unwrap();
        let subscription = draft.subscribe(&name, &name).unwrap();
        assert_eq!([7, 8].map(|day| subscription.is_abandoned(day * DAY_NANOS)), [false, true]);

        let mut draft = Draft::new(&draft, 5 * DAY_NANOS);
        let consumer = Enrolment {
            instance: Uuid::nil(),
            topics: vec![name.clone()],
            timeout: Duration::ZERO,
        };
        draft.put_roster(&name, [(name.clone(), consumer)].into());
        let (_, subscription) = draft.subscription(&name, &name).unwrap();
        assert_eq!([12, 13].map(|day| subscription.is_abandoned(day * DAY_NANOS)), [false, true]);
    }
}
