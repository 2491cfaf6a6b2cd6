//! Serves the RPCs of other nodes.

use std::sync::Arc;

use bytes::Bytes;
use runnel_consensus::ReplicaId;
use runnel_error::error;
use runnel_proto::peers::RpcRequest;
use tonic::Status;

use crate::{
    bootstrap::identity::Membership,
    catalog_client::CatalogClient,
    joined::Joined,
    membership::scale::Admit,
    peers::{Discover, PeerState},
    rpc::{self, Handlers, Rpc},
};

/// The receiving end of the RPCs between nodes. Cheap to clone.
#[derive(Clone)]
pub struct PeerServer(pub Joined<PeerService>);

/// What a member of a cluster serves its peers with.
#[derive(Clone)]
pub struct PeerService {
    pub membership: Membership,
    pub catalog: CatalogClient,
    pub handlers: Arc<Handlers>,
}

impl PeerServer {
    /// Serves one RPC, and returns its encoded response.
    ///
    /// A request that was meant for another node gets a status without a reason, as from a broken
    /// connection. Its sender then connects again, and so looks the name up again.
    pub async fn serve(
        &self,
        RpcRequest { cluster, name, body, from, to }: RpcRequest,
    ) -> Result<Bytes, Status> {
        let PeerService { membership, catalog, handlers } = match self.0.get() {
            Ok(service) => service,
            Err(_) if name == Discover::NAME => return Ok(rpc::encode(&PeerState::Empty)?),
            Err(not_joined) => return Err(Status::unavailable(not_joined.message)),
        };
        let ordinal = membership.ordinal;
        let is_joining = cluster.is_empty() && [Discover::NAME, Admit::NAME].contains(&&*name);
        if !is_joining && cluster != membership.cluster.id.as_bytes()[..] {
            return Err(Status::unavailable(format!("node {ordinal} is in another cluster")));
        }
        if to != 0 && membership.node != ReplicaId(to).into() {
            return Err(Status::unavailable(format!("node {ordinal} answers there")));
        }
        if name != Discover::NAME && catalog.local().topology.has_left_out(ReplicaId(from).into()) {
            return Err(
                error!(Stale, "the cluster was recovered without the node that asks").into()
            );
        }
        Ok(handlers.dispatch(&name, body).await?)
    }
}
