//! The in-memory index of one kind of record.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use runnel_model::{Id, Label};

use crate::records::{KafkaSubscription, Owner, Subscription};

/// How a kind of record is looked up. `kinds.rs` implements it for each kind.
pub trait Indexed {
    /// What makes a record unique among its kind, apart from its id.
    type Key: Ord + Clone;

    fn id(&self) -> Id;
    /// `None` if the record can be found only by its id.
    fn key(&self) -> Option<Self::Key>;

    fn owner(&self) -> Option<&Owner> {
        None
    }
}

/// The records of one kind, by id, key and owner. Cheap to clone.
#[derive(Clone)]
pub struct Index<T: Indexed> {
    by_id: OrdMap<Id, Arc<T>>,
    by_key: OrdMap<T::Key, Arc<T>>,
    by_owner: OrdSet<(Owner, Id)>,
}

impl<T: Indexed> Default for Index<T> {
    fn default() -> Self {
        Self { by_id: OrdMap::new(), by_key: OrdMap::new(), by_owner: OrdSet::new() }
    }
}

impl<T: Indexed> Index<T> {
    /// The record with this id.
    pub fn get(&self, id: Id) -> Option<&Arc<T>> {
        self.by_id.get(&id)
    }

    /// The record with this key.
    pub fn find(&self, key: &T::Key) -> Option<&Arc<T>> {
        self.by_key.get(key)
    }

    /// The records that have a key, in key order.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.by_key.values()
    }

    /// The number of records that have a key.
    pub fn count(&self) -> usize {
        self.by_key.len()
    }

    /// The records that a resource owns, oldest first.
    pub fn owned_by(&self, owner: &Owner) -> impl Iterator<Item = &Arc<T>> {
        let entries = self.by_owner.range((owner.clone(), Id(0))..=(owner.clone(), Id(u64::MAX)));
        entries.filter_map(|(_, id)| self.get(*id))
    }

    /// The owner of each owned record, in order.
    pub fn owners(&self) -> impl Iterator<Item = &Owner> {
        self.by_owner.iter().map(|(owner, _)| owner)
    }

    pub(crate) fn put(&mut self, record: T) {
        self.remove(record.id());
        let record = Arc::new(record);
        self.by_key.extend(record.key().map(|key| (key, record.clone())));
        self.by_owner.extend(record.owner().map(|owner| (owner.clone(), record.id())));
        self.by_id.insert(record.id(), record);
    }

    pub(crate) fn remove(&mut self, id: Id) {
        let Some(record) = self.by_id.remove(&id) else { return };
        if let Some(key) = record.key() {
            self.by_key.remove(&key);
        }
        if let Some(owner) = record.owner() {
            self.by_owner.remove(&(owner.clone(), id));
        }
    }
}

impl Index<Subscription> {
    /// The subscriptions to a topic.
    pub fn of_topic(&self, topic: Id) -> impl Iterator<Item = &Arc<Subscription>> {
        let from_first = self.by_key.range((topic, None)..).map(|(_, subscription)| subscription);
        from_first.take_while(move |subscription| subscription.topic == topic)
    }

    /// A group's subscription to a topic.
    pub fn of_group(&self, topic: Id, group: &Label) -> Option<&Arc<Subscription>> {
        self.find(&(topic, Some(group.clone())))
    }
}

impl Index<KafkaSubscription> {
    /// A Kafka group's subscriptions.
    pub fn of_group(&self, group: &Label) -> impl Iterator<Item = &Arc<KafkaSubscription>> {
        self.by_key
            .range((group.clone(), Id(0))..=(group.clone(), Id(u64::MAX)))
            .map(|(_, record)| record)
    }
}
