//! What a user without SYSTEM may learn of.

use super::{Catalog, Stream, Topic};
use crate::access::Rights;

impl Catalog {
    /// A catalog with only the user's subscriptions, the topics of those, and the streams that it
    /// has a grant on. Listings and hints that are made from it cannot name anything else.
    pub(crate) fn visible_to(&self, rights: &Rights) -> Self {
        if rights.is_system() {
            return self.clone();
        }
        let mut visible =
            Self { header: self.header, topology: self.topology.clone(), ..Self::default() };
        for stream in self.streams.iter().filter(|stream| rights.may_know_of(&stream.name)) {
            visible.streams.put(Stream { owner: None, ..(**stream).clone() });
        }
        let is_tenant = |group| self.tenancies.find(group).is_some_and(|it| it.admits(rights));
        for group in self.groups.iter().filter(|group| is_tenant(&group.name)) {
            visible.groups.put((**group).clone());
        }
        for subscription in self.subscriptions.iter().filter(|it| is_tenant(&it.group)) {
            if let Some(topic) = self.topics.get(subscription.topic) {
                visible.topics.put(Topic { owner: None, ..(**topic).clone() });
                visible.subscriptions.put((**subscription).clone());
            }
        }
        for subscription in self.kafka_subscriptions.iter().filter(|it| is_tenant(&it.group)) {
            visible.kafka_subscriptions.put((**subscription).clone());
        }
        for user in self.users.iter().filter(|user| *user.name == *rights.user()) {
            visible.users.put((**user).clone());
        }
        visible
    }
}
