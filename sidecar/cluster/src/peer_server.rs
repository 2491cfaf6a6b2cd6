//! Serves the RPCs of other nodes.

use std::sync::Arc;

use bytes::Bytes;
use runnel_error::{Result, error};
use runnel_proto::peers::RpcRequest;

use crate::{
    bootstrap::identity::Membership,
    joined::Joined,
    membership::scale::Admit,
    peers::{Discover, PeerState},
    rpc::{self, Handlers, Rpc},
};

/// The receiving end of the RPCs between nodes. Cheap to clone.
#[derive(Clone)]
pub struct PeerServer(pub Joined<(Membership, Arc<Handlers>)>);

impl PeerServer {
    /// Serves one RPC, and returns its encoded response. A node of another cluster is refused.
    pub async fn serve(&self, RpcRequest { cluster, name, body }: RpcRequest) -> Result<Bytes> {
        let (membership, handlers) = match self.0.get() {
            Err(_) if name == Discover::NAME => return rpc::encode(&PeerState::Empty),
            joined => joined?,
        };
        let is_joining = cluster.is_empty() && [Discover::NAME, Admit::NAME].contains(&&*name);
        if !is_joining && cluster != membership.cluster.id.as_bytes()[..] {
            return Err(error!(Unavailable, "node {} is in another cluster", membership.ordinal));
        }
        handlers.dispatch(&name, body).await
    }
}
