//! The rules for consumer groups.

use std::{collections::BTreeMap, slice, sync::Arc};

use runnel_error::{Result, error};
use runnel_model::{Id, Label, Position};
use runnel_topology::Feature;

use crate::{
    catalog::Catalog,
    draft::{Draft, check_not_renamed},
    records::{Delivery, Group, GroupMembers, Owner, Registration, Reset, Subscription, Topic},
};

impl Catalog {
    /// The declared groups that list the topic.
    pub(crate) fn groups_listing(&self, topic: &Label) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.iter().filter(|group| group.topics.contains(topic))
    }

    /// Whether a ConsumerGroup declares the group, and lists the topic.
    pub fn is_declared(&self, group: &Label, topic: &Label) -> bool {
        self.groups.find(group).is_some_and(|group| group.topics.contains(topic))
    }

    /// The group's delivery settings: those that it is declared with, or else those of its members.
    pub fn delivery_for(&self, group: &Label) -> Delivery {
        let members = self.group_members.find(group);
        let mut members = members.iter().flat_map(|members| members.consumers.values());
        match self.groups.find(group) {
            Some(declared) => declared.delivery,
            None if members.any(|member| member.is_connector) => Delivery::OF_CONNECTOR,
            None => Delivery::default(),
        }
    }

    /// A topic that the group may subscribe to. Fails if the group is declared without it.
    pub(crate) fn topic_for(&self, group: &Label, topic: &Label) -> Result<&Arc<Topic>> {
        // The error suggests no similar name, since the user may not be allowed to know of any.
        let found = self
            .find_topic(topic)
            .ok_or_else(|| error!(NotFound, "there is no topic {topic:?}"))?;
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
    /// Creates or edits the group of a ConsumerGroup resource. It is subscribed to those of
    /// `topics` that exist, and to the others when they are created.
    pub fn declare_group(
        &mut self,
        owner: &Owner,
        name: &Label,
        topics: &[Label],
        delivery: Delivery,
        user: Option<Label>,
        reset: Option<(Label, Position)>,
    ) -> Result<()> {
        if delivery.max_deliveries.is_some() {
            self.topology.require(Feature::REJECTION)?;
        }
        check_not_renamed(&self.groups, owner, name)?;
        let old = self.groups.find(name).cloned();
        self.check_owner(
            format_args!("group {name:?}"),
            old.as_ref().map(|old| &old.owner),
            Some(owner),
        )?;
        let id = old.map_or_else(|| self.next_id(), |old| old.id);
        let reset = reset.map(|(id, to)| self.record_reset(name, id, to, topics));
        let group = Group {
            id,
            name: name.clone(),
            owner: owner.clone(),
            topics: topics.to_vec(),
            delivery,
            reset,
        };
        self.put(group.clone());
        self.assign_group(name, user)?;
        for topic in topics {
            if self.find_topic(topic).is_some() {
                self.subscribe_declared(&group, topic)?;
            }
        }
        Ok(())
    }

    /// Subscribes a declared group, and runs its reset if that has been waiting for this topic.
    pub(crate) fn subscribe_declared(&mut self, group: &Group, topic: &Label) -> Result<()> {
        let subscription = self.subscribe(&group.name, topic)?;
        group.reset.into_iter().for_each(|reset| self.run_reset(reset, topic, &subscription));
        Ok(())
    }

    /// Moves the group's subscription, unless a reset of this `name` has done so before.
    pub fn reset_once(
        &mut self,
        group: &Label,
        topic: &Label,
        name: Label,
        to: Position,
    ) -> Result<()> {
        let subscription = self.subscription(group, topic)?.1.clone();
        let reset = self.record_reset(group, name, to, slice::from_ref(topic));
        self.run_reset(reset, topic, &subscription);
        Ok(())
    }

    fn run_reset(&mut self, id: Id, topic: &Label, subscription: &Subscription) {
        if let Some(reset) = self.resets.get(id).filter(|reset| reset.waiting.contains(topic)) {
            let mut reset = (**reset).clone();
            reset.waiting.retain(|waiting| waiting != topic);
            self.seek(subscription, reset.to);
            self.put(reset);
        }
    }

    fn record_reset(&mut self, group: &Label, name: Label, to: Position, topics: &[Label]) -> Id {
        if let Some(known) = self.resets.find(&(group.clone(), name.clone())) {
            return known.id;
        }
        let id = self.next_id();
        self.put(Reset { id, group: group.clone(), name, to, waiting: topics.to_vec() });
        id
    }

    /// Replaces the list of a group's consumers.
    pub fn put_group_members(&mut self, group: &Label, consumers: BTreeMap<Label, Registration>) {
        for topic in consumers.values().flat_map(|consumer| &consumer.topics) {
            self.record_attendance(group, topic);
        }
        let known = self.group_members.find(group).map(|members| members.id);
        if consumers.is_empty() {
            known.into_iter().for_each(|id| self.remove(id));
        } else {
            let id = known.unwrap_or_else(|| self.next_id());
            self.put(GroupMembers { id, group: group.clone(), consumers });
        }
    }

    /// Removes the resource's group. Its subscriptions stay.
    pub(crate) fn release_group(&mut self, owner: &Owner) {
        let Some(group) = self.groups.owned_by(owner).next().cloned() else { return };
        self.remove(group.id);
        self.unbind_unused([group.name.clone()]);
    }
}
