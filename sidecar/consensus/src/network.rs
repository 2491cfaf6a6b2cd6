//! The sending side of the messages between replicas.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use runnel_env::Instant;

use crate::{
    error::{Result, unavailable},
    host::Host,
    message::{Message, PeerHealth, Reply, Request, Response},
    replica_id::ReplicaId,
};

/// How long a call waits for a peer that accepts messages but does not answer, as when its disk
/// hangs.
const CALL_TIMEOUT_HEARTBEATS: u32 = 60;

/// Calls the other replicas of a group, and remembers the last reply of each.
#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) host: Host,
    pub(crate) from: ReplicaId,
    last_replies: Arc<Mutex<HashMap<ReplicaId, (Instant, PeerHealth)>>>,
}

impl Network {
    pub(crate) fn new(host: Host, from: ReplicaId) -> Self {
        Self { host, from, last_replies: Arc::default() }
    }

    /// The health that a peer last reported, or `None` if it has not replied within the peer
    /// timeout.
    pub(crate) fn health_of(&self, peer: ReplicaId) -> Option<PeerHealth> {
        let (replied_at, health) = *self.last_replies.lock().get(&peer)?;
        (self.host.env().elapsed(replied_at) < self.host.timing.peer_timeout()).then_some(health)
    }

    pub(crate) fn has_replied(&self, peer: ReplicaId, within: Duration) -> bool {
        let replies = self.last_replies.lock();
        replies.get(&peer).is_some_and(|(at, _)| self.host.env().elapsed(*at) < within)
    }

    pub(crate) async fn call(
        &self,
        to: ReplicaId,
        address: &str,
        request: Request,
    ) -> Result<Response> {
        let reply = self.host.transport.send(to, address, Message(request));
        let timeout = self.host.timing.heartbeats(CALL_TIMEOUT_HEARTBEATS);
        let reply = tokio::time::timeout(timeout, reply).await;
        let Reply { health, response } = reply.map_err(unavailable)??;
        self.last_replies.lock().insert(to, (self.host.env().now(), health));
        Ok(response)
    }
}
