use std::sync::Arc;

use bytes::Bytes;

use crate::{engine::RecordIter, error::Result, namespace::Namespace, payload::PayloadKey};

/// Tells whether a state refers to a payload.
pub type PayloadFilter = Box<dyn Fn(&PayloadKey) -> bool + Send + Sync>;

/// The payloads that a snapshot keeps from being reclaimed.
pub(crate) struct PayloadPin {
    pub(crate) namespace: Namespace,
    pub(crate) refers_to: PayloadFilter,
}

/// An iterator over the records of one space as they were at one moment, however slowly it is read.
/// The payloads that the records refer to stay readable while it lives.
pub struct RecordSnapshot {
    pub(crate) records: RecordIter,
    pub(crate) _pin: Arc<PayloadPin>,
}

impl Iterator for RecordSnapshot {
    type Item = Result<(Bytes, Bytes)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.records.next()
    }
}
