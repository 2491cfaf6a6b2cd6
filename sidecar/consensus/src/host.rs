//! What a replica needs from the node that it runs on.

use std::sync::Arc;

use futures::future::BoxFuture;
use runnel_env::Env;
use runnel_storage::{DiskSpace, Store};

use crate::{
    error::Error,
    message::{Message, PeerHealth, Reply},
    replica_id::ReplicaId,
    timing::Timing,
};

/// Carries messages to the replicas on other nodes.
pub trait Transport: Send + Sync + 'static {
    /// Delivers `message` to `Member::receive` of the replica `to`. `address` is the one that the
    /// replica had when it joined the group, and may be out of date.
    fn send(
        &self,
        to: ReplicaId,
        address: &str,
        message: Message,
    ) -> BoxFuture<'static, Result<Reply, Error>>;

    /// Whether this node is about to stop.
    fn is_leaving(&self) -> bool;
}

/// The resources that all of a node's replicas share.
#[derive(Clone)]
pub struct Host {
    /// Holds the replicas' data. They also take their clock, ids and threads from its `Env`.
    pub store: Store,
    pub transport: Arc<dyn Transport>,
    pub timing: Timing,
}

impl Host {
    pub(crate) fn env(&self) -> &Env {
        self.store.env()
    }

    pub(crate) fn health(&self) -> PeerHealth {
        PeerHealth {
            space: self.store.space().unwrap_or(DiskSpace::NONE),
            cannot_lead: self.transport.is_leaving() || self.store.damage().is_some(),
        }
    }
}
