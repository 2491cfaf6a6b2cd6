//! The payloads that cannot be read. Each can be mended with a peer's copy.
//!
//! Damage to anything else is recorded in the [`Folder`](crate::Folder), and the node is rebuilt.

use std::sync::Arc;

use tokio::sync::watch;

use crate::{
    error::{Error, Result},
    folder::Folder,
    namespace::Namespace,
    payload::PayloadKey,
};

/// With this many bad payloads at once, the disk is not to be trusted, and the node is rebuilt.
const MAX_BAD_PAYLOADS: usize = 1_024;

/// A payload that could not be read.
#[derive(Debug, Clone)]
pub struct BadPayload {
    pub namespace: Namespace,
    pub key: PayloadKey,
    pub cause: String,
}

/// The list of a store's bad payloads.
pub struct BadPayloads {
    folder: Arc<Folder>,
    pub(crate) list: watch::Sender<Vec<BadPayload>>,
}

impl BadPayloads {
    pub(crate) fn new(folder: Arc<Folder>) -> Self {
        Self { folder, list: watch::Sender::default() }
    }

    /// Returns `result`, and lists the payload as bad if that reports damage.
    pub fn note<T>(&self, namespace: Namespace, key: &PayloadKey, result: Result<T>) -> Result<T> {
        let Err(Error::Damaged(cause)) = &result else { return result };
        if self.list.borrow().len() >= MAX_BAD_PAYLOADS {
            return self.folder.record_damage(result);
        }
        self.list.send_if_modified(|all| {
            let is_new = !all.iter().any(|bad| (bad.namespace, bad.key) == (namespace, *key));
            if is_new {
                tracing::error!(
                    cause,
                    replica = namespace.0,
                    entry = key.entry,
                    "a stored batch is damaged"
                );
                all.push(BadPayload { namespace, key: *key, cause: cause.clone() });
            }
            is_new
        });
        result
    }

    pub(crate) fn forget(&self, bad: &BadPayload) {
        self.list.send_modify(|all| {
            all.retain(|other| (other.namespace, other.key) != (bad.namespace, bad.key))
        });
    }
}
