//! A value that a gateway gets once the node has joined.

use std::sync::Arc;

use runnel_error::{Result, error};

/// Something that exists only once the node is in a cluster. Cheap to clone.
///
/// A node listens before it has joined, so that it can answer probes and be told to found a cluster.
#[derive(Clone)]
pub struct Joined<T>(Arc<dyn Fn() -> Option<T> + Send + Sync>);

impl<T> Joined<T> {
    /// `get` must give `None` until the node has joined.
    pub fn new(get: impl Fn() -> Option<T> + Send + Sync + 'static) -> Self {
        Self(Arc::new(get))
    }

    pub fn get(&self) -> Result<T> {
        self.0().ok_or_else(|| error!(Unavailable, "this node has not joined a cluster yet"))
    }
}

impl<T: Clone + Send + Sync + 'static> Joined<T> {
    /// For a forwarder, which has nothing to join.
    pub fn always(value: T) -> Self {
        Self::new(move || Some(value.clone()))
    }

    /// A part of it.
    pub fn map<U>(&self, part: impl Fn(T) -> U + Send + Sync + 'static) -> Joined<U> {
        let whole = self.0.clone();
        Joined::new(move || whole().map(&part))
    }
}
