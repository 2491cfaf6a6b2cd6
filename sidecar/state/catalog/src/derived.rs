//! Caches of what follows from the catalog's records. Each is computed on first use, and is shared
//! by later versions of the catalog until a change invalidates it.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use runnel_error::Result;
use runnel_language::RowFilter;
use runnel_model::{Id, PartitionId};

use crate::{
    assignment::Assignment,
    kinds::{Indexes, Record},
    records::Stream,
    task::Task,
};

#[derive(Clone, Default)]
pub(crate) struct Derived {
    pub(crate) tasks: Arc<OnceLock<Vec<Task>>>,
    pub(crate) streams_by_topic: Arc<ListCache<Arc<Stream>>>,
    /// Each topic's filter as it applies to each stream, in the order of the streams' ids.
    pub(crate) filters_by_topic: Arc<ListCache<StreamFilter>>,
    pub(crate) assignments_by_subscription: Arc<ListCache<Assignment>>,
    pub(crate) assignments_by_region: Arc<OnceLock<HashMap<usize, Vec<Assignment>>>>,
    pub(crate) read_partitions: Arc<OnceLock<HashSet<PartitionId>>>,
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
        let Self { tasks, streams_by_topic, filters_by_topic, .. } = self.clone();
        if changes_streams {
            *self = Self::default();
        } else if before.topics.get(id).is_some() {
            *self = Self { tasks, ..Self::default() };
        } else if changes_subscription {
            *self = Self { tasks, streams_by_topic, filters_by_topic, ..Self::default() };
        }
    }
}
