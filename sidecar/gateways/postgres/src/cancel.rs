//! Cancels a connection's running statement. The request comes on a new connection, perhaps to another node.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use runnel_cluster::{Handler, Handlers, Handles, Rpc};
use runnel_error::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

/// The connections of this node. Cheap to clone.
#[derive(Clone)]
pub struct Cancellations {
    handles: Handles,
    ordinal: u16,
    connections: Arc<Mutex<HashMap<Key, Arc<Notify>>>>,
}

/// Names a connection. The low half of `process` is its node's ordinal, and all else is random.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) process: i32,
    pub(crate) secret: i32,
}

/// A connection can be cancelled for as long as it keeps this.
pub(crate) struct Registration {
    cancellations: Cancellations,
    pub(crate) key: Key,
    pub(crate) cancelled: Arc<Notify>,
}

impl Cancellations {
    pub fn new(handles: &Handles, ordinal: u16) -> Self {
        Self { handles: handles.clone(), ordinal, connections: Arc::default() }
    }

    /// Registers the RPC by which other nodes pass requests on.
    pub fn register(&self, handlers: &mut Handlers) {
        handlers.register::<CancelStatement>(self);
    }

    pub(crate) fn add_connection(&self) -> Registration {
        let random = || i32::from_le_bytes(self.handles.env.random_bytes());
        let key =
            Key { process: random() & 0x7fff_0000 | i32::from(self.ordinal), secret: random() };
        let cancelled = self.connections.lock().entry(key).or_default().clone();
        Registration { cancellations: self.clone(), key, cancelled }
    }

    /// The protocol tells the client nothing of the outcome.
    pub(crate) async fn cancel(&self, key: Key) {
        let catalog = self.handles.catalog.local();
        if let Some((node, _)) =
            catalog.topology.members.iter().find(|(_, member)| member.ordinal == key.process as u16)
        {
            let call = self.handles.router.call_node(*node, CancelStatement(key));
            let _ = tokio::time::timeout(self.handles.timing.heartbeats(4), call).await;
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.cancellations.connections.lock().remove(&self.key);
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct CancelStatement(Key);

impl Rpc for CancelStatement {
    const NAME: &str = "CancelStatement";
    type Response = ();
}

impl Handler<CancelStatement> for Cancellations {
    async fn handle(&self, CancelStatement(key): CancelStatement) -> Result<()> {
        if let Some(cancelled) = self.connections.lock().get(&key) {
            cancelled.notify_waiters();
        }
        Ok(())
    }
}
