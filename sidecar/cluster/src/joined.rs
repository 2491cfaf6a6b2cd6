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
