//! What follows from the catalog. Each part is worked out when it is first asked for, and shared by
//! later versions until a change outdates it.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use runnel_model::{Id, PartitionId};

use super::{Catalog, Feed, Record, Stream, Task};

#[derive(Clone, Default)]
pub(super) struct Derived {
    pub(super) tasks: Arc<OnceLock<Vec<Task>>>,
    pub(super) streams_by_topic: Arc<Lists<Arc<Stream>>>,
    pub(super) feeds_by_subscription: Arc<Lists<Feed>>,
    pub(super) feeds_by_region: Arc<OnceLock<HashMap<usize, Vec<Feed>>>>,
    pub(super) read_partitions: Arc<OnceLock<HashSet<PartitionId>>>,
}

pub(super) struct Lists<T>(Mutex<HashMap<Id, Arc<[T]>>>);

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Lists<T> {
    pub(super) fn of(&self, id: Id, make: impl FnOnce() -> Arc<[T]>) -> Arc<[T]> {
        self.0.lock().entry(id).or_insert_with(make).clone()
    }
}

impl Catalog {
    /// Call it before `record` takes the place of whatever has this id.
    pub(super) fn forget_derived(&mut self, id: Id, record: Option<&Record>) {
        let is_of_streams = matches!(record, Some(Record::Stream(_) | Record::Definition(_)))
            || self.streams.get(id).is_some()
            || self.definitions.get(id).is_some();
        let is_subscription =
            matches!(record, Some(Record::Subscription(_))) || self.subscriptions.get(id).is_some();
        let Derived { tasks, streams_by_topic, .. } = self.derived.clone();
        if is_of_streams {
            self.derived = Derived::default();
        } else if self.topics.get(id).is_some() {
            self.derived = Derived { tasks, ..Derived::default() };
        } else if is_subscription {
            self.derived = Derived { tasks, streams_by_topic, ..Derived::default() };
        }
    }
}
