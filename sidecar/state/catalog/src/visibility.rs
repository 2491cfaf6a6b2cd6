//! Which records a user without SYSTEM may know of.

use crate::{
    catalog::Catalog,
    records::{Stream, Topic},
    rights::Rights,
};

impl Catalog {
    /// A catalog with only the user itself, its groups and subscriptions, their topics, and the
    /// streams that it has a grant on. Listings and hints that are made from it cannot name
    /// anything else.
    pub fn visible_to(&self, rights: &Rights) -> Self {
        if rights.is_system() {
            return self.clone();
        }
        let mut visible =
            Self { header: self.header, topology: self.topology.clone(), ..Self::default() };
        for stream in self.streams.iter().filter(|stream| rights.may_know_of(&stream.name)) {
            visible.indexes.streams.put(Stream { owner: None, ..(**stream).clone() });
        }
        let is_own = |group| self.group_users.find(group).is_some_and(|bound| bound.admits(rights));
        for group in self.groups.iter().filter(|group| is_own(&group.name)) {
            visible.indexes.groups.put((**group).clone());
        }
        for subscription in self.subscriptions.iter().filter(|record| is_own(&record.group)) {
            if let Some(topic) = self.topics.get(subscription.topic) {
                visible.indexes.topics.put(Topic { owner: None, ..(**topic).clone() });
                visible.indexes.subscriptions.put((**subscription).clone());
            }
        }
        for subscription in self.kafka_subscriptions.iter().filter(|record| is_own(&record.group)) {
            visible.indexes.kafka_subscriptions.put((**subscription).clone());
        }
        for user in self.users.iter().filter(|user| *user.name == *rights.user()) {
            visible.indexes.users.put((**user).clone());
        }
        visible
    }
}
