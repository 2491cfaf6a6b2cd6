//! The rules for consumer groups and their subscriptions.

use std::sync::Arc;

use runnel_model::Label;

use super::{
    Catalog, Delivery, Draft, Group, Owner, Subscription, Topic,
    draft::{check_not_renamed, check_owner},
};
use crate::error::{Result, error};

impl Catalog {
    pub(super) fn groups_listing(&self, topic: &Label) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.iter().filter(|group| group.topics.contains(topic))
    }

    pub(crate) fn is_declared(&self, group: &Label, topic: &Label) -> bool {
        self.groups.find(group).is_some_and(|group| group.topics.contains(topic))
    }

    pub(crate) fn delivery_for(&self, group: &Label) -> Delivery {
        self.groups.find(group).map(|group| group.delivery).unwrap_or_default()
    }

    /// The topic, unless the group is declared with other topics only.
    pub(crate) fn topic_for(&self, group: &Label, topic: &Label) -> Result<&Arc<Topic>> {
        let found = self.topic(topic)?;
        match self.groups.find(group).map(Arc::as_ref) {
            Some(Group { owner, topics, .. }) if !topics.contains(topic) => Err(error!(
                NameConflict,
                "group {group:?} belongs to {owner}, which does not list topic {topic:?}"
            )),
            _ => Ok(found),
        }
    }
}

impl Draft {
    /// The group is subscribed to those of `topics` that exist, and to the others when they appear.
    pub(crate) fn declare_group(
        &mut self,
        owner: &Owner,
        name: &Label,
        topics: &[Label],
        delivery: Delivery,
    ) -> Result<()> {
        check_not_renamed(&self.groups, owner, name)?;
        let old = self.groups.find(name).cloned();
        check_owner(
            format_args!("group {name:?}"),
            old.as_ref().map(|old| &old.owner),
            Some(owner),
        )?;
        let id = old.map_or_else(|| self.next_id(), |old| old.id);
        self.put(Group {
            id,
            name: name.clone(),
            owner: owner.clone(),
            topics: topics.to_vec(),
            delivery,
        });
        for topic in topics {
            if self.find_topic(topic).is_some() {
                self.subscribe(name, topic)?;
            }
        }
        Ok(())
    }

    pub(super) fn release_group(&mut self, owner: &Owner) {
        let owned = self.groups.owned_by(owner).next().map(|group| group.id);
        owned.into_iter().for_each(|id| self.remove(id));
    }

    /// The group's subscription to the topic, which is made if there is none.
    pub(crate) fn subscribe(&mut self, group: &Label, topic: &Label) -> Result<Subscription> {
        let topic_id = self.topic_for(group, topic)?.id;
        if let Some(subscription) = self.subscriptions.of_group(topic_id, group) {
            return Ok((**subscription).clone());
        }
        let label = format!("{topic}_{group}_{}", self.now_nanos / 1_000_000);
        let subscription =
            Subscription { id: self.next_id(), topic: topic_id, group: group.clone(), label };
        self.put(subscription.clone());
        Ok(subscription)
    }

    pub(crate) fn drop_subscription(&mut self, subscription: &Subscription) -> Result<()> {
        let topic = self.topics.get(subscription.topic);
        let group = self.groups.find(&subscription.group);
        let lister =
            group.filter(|group| topic.is_some_and(|topic| group.topics.contains(&topic.name)));
        check_owner(
            format_args!("subscription {:?}", subscription.label),
            lister.map(|it| &it.owner),
            None,
        )?;
        self.remove(subscription.id);
        Ok(())
    }
}
