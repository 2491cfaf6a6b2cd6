//! Caches of what follows from the catalog's records. Each is computed on first use, and is shared
//! by later versions of the catalog until a change invalidates it.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use runnel_error::Result;
use runnel_language::RowFilter;
use runnel_model::{Id, MqttRoutes, PartitionId};

use crate::{
    assignment::Assignment,
    kinds::{Indexes, Record},
    reading::Reading,
    records::Stream,
    task::Task,
};

#[derive(Clone, Default)]
pub(crate) struct Derived {
    pub(crate) tasks: Arc<OnceLock<Vec<Task>>>,
    pub(crate) streams_by_topic: Arc<ListCache<Arc<Stream>>>,
    /// Each topic's filter as it applies to each stream, in the order of the streams' ids.
    pub(crate) filters_by_topic: Arc<ListCache<StreamFilter>>,
    pub(crate) readings_by_subscription: Arc<ListCache<Reading>>,
    /// The readings of all subscriptions.
    pub(crate) readings_by_stream: Arc<OnceLock<HashMap<Id, Vec<Reading>>>>,
    /// The inputs of all stages.
    pub(crate) stages_by_partition: Arc<OnceLock<HashMap<PartitionId, Vec<Assignment>>>>,
    pub(crate) awaited_streams: Arc<OnceLock<HashSet<Id>>>,
    pub(crate) mqtt_routes: Arc<OnceLock<MqttRoutes>>,
}

/// A stream, and a filter on it or the reason why the filter does not fit.
pub(crate) type StreamFilter = (Id, Result<Arc<RowFilter>>);

/// A cached list for each id.
pub(crate) struct ListCache<T>(Mutex<HashMap<Id, Arc<[T]>>>);

impl<T> Default for ListCache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> ListCache<T> {
    pub(crate) fn get_or_compute(&self, id: Id, compute: impl FnOnce() -> Arc<[T]>) -> Arc<[T]> {
        self.0.lock().entry(id).or_insert_with(compute).clone()
    }
}

impl Derived {
    /// Drops the caches that become wrong when `record` replaces what `before` has under this id.
    pub(crate) fn invalidate(&mut self, before: &Indexes, id: Id, record: Option<&Record>) {
        let changes_streams = matches!(record, Some(Record::Stream(_) | Record::Definition(_)))
            || before.streams.get(id).is_some()
            || before.definitions.get(id).is_some();
        let changes_subscription = matches!(record, Some(Record::Subscription(_)))
            || before.subscriptions.get(id).is_some();
        if changes_streams {
            *self = Self::default();
            return;
        }
        let changes_topic = before.topics.get(id).is_some();
        if changes_topic {
            self.streams_by_topic = Arc::default();
            self.filters_by_topic = Arc::default();
        }
        if changes_topic || changes_subscription {
            self.readings_by_subscription = Arc::default();
            self.readings_by_stream = Arc::default();
        }
    }
}
