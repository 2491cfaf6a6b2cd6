use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use runnel_model::{Id, Label, StreamName};

use super::{
    Definition, Group, KafkaSubscription, Owner, Reset, Roster, Stream, Subscription, Tenancy,
    Topic, User,
};

pub(crate) trait Indexed {
    type Key: Ord + Clone;

    fn id(&self) -> Id;
    fn key(&self) -> Option<Self::Key>;

    fn owner(&self) -> Option<&Owner> {
        None
    }
}

/// The records of one kind, by id, key and owner. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Index<T: Indexed> {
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
    pub(crate) fn get(&self, id: Id) -> Option<&Arc<T>> {
        self.by_id.get(&id)
    }

    pub(crate) fn find(&self, key: &T::Key) -> Option<&Arc<T>> {
        self.by_key.get(key)
    }

    /// Those that have a key, in its order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.by_key.values()
    }

    pub(crate) fn count(&self) -> usize {
        self.by_key.len()
    }

    pub(crate) fn owned_by(&self, owner: &Owner) -> impl Iterator<Item = &Arc<T>> {
        let entries = self.by_owner.range((owner.clone(), Id(0))..=(owner.clone(), Id(u64::MAX)));
        entries.filter_map(|(_, id)| self.get(*id))
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = &Owner> {
        self.by_owner.iter().map(|(owner, _)| owner)
    }

    pub(super) fn put(&mut self, record: T) {
        self.remove(record.id());
        let record = Arc::new(record);
        self.by_key.extend(record.key().map(|key| (key, record.clone())));
        self.by_owner.extend(record.owner().map(|owner| (owner.clone(), record.id())));
        self.by_id.insert(record.id(), record);
    }

    pub(super) fn remove(&mut self, id: Id) {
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
    pub(crate) fn of_topic(&self, topic: Id) -> impl Iterator<Item = &Arc<Subscription>> {
        let from_first = self.by_key.range((topic, None)..).map(|(_, subscription)| subscription);
        from_first.take_while(move |subscription| subscription.topic == topic)
    }

    pub(crate) fn of_group(&self, topic: Id, group: &Label) -> Option<&Arc<Subscription>> {
        self.find(&(topic, Some(group.clone())))
    }
}

impl Index<KafkaSubscription> {
    pub(crate) fn of_group(&self, group: &Label) -> impl Iterator<Item = &Arc<KafkaSubscription>> {
        self.by_key.range((group.clone(), Id(0))..=(group.clone(), Id(u64::MAX))).map(|(_, it)| it)
    }
}

macro_rules! indexed {
    ($type:ty, $key_type:ty, |$it:ident| $key:expr $(, $owner:expr)?) => {
        impl Indexed for $type {
            type Key = $key_type;

            fn id(&self) -> Id {
                self.id
            }

            fn key(&self) -> Option<$key_type> {
                let $it = self;
                $key
            }

            $(fn owner(&self) -> Option<&Owner> {
                let $it = self;
                $owner
            })?
        }
    };
}

indexed!(
    Stream,
    StreamName,
    |it| (!it.layout.kind.is_hidden()).then(|| it.name.clone()),
    it.owner.as_ref()
);
indexed!(Definition, StreamName, |it| Some(it.name.clone()), it.owner.as_ref());
indexed!(Topic, Label, |it| Some(it.name.clone()), it.owner.as_ref());
indexed!(Group, Label, |it| Some(it.name.clone()), Some(&it.owner));

indexed!(Reset, (Label, Label), |it| Some((it.group.clone(), it.name.clone())));
indexed!(KafkaSubscription, (Label, Id), |it| Some((it.group.clone(), it.stream)));
indexed!(Roster, Label, |it| Some(it.group.clone()));
indexed!(Tenancy, Label, |it| Some(it.group.clone()));
indexed!(User, Label, |it| Some(it.name.clone()), Some(&it.owner));
// The group is optional only to give a topic's subscriptions a least key.
indexed!(Subscription, (Id, Option<Label>), |it| Some((it.topic, Some(it.group.clone()))));
