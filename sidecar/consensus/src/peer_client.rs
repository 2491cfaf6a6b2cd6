//! openraft's network, over the transport.

use openraft::{
    BasicNode, RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};

use crate::{
    error::{Error, Result, unavailable},
    message::{Request, Response},
    network::Network,
    replica_id::ReplicaId,
    send_snapshot::Transfer,
    snapshot::{Snapshot, SnapshotData},
    types::{Types, Vote},
};

impl RaftNetworkFactory<Types> for Network {
    type Network = PeerClient;

    async fn new_client(&mut self, to: ReplicaId, node: &BasicNode) -> PeerClient {
        PeerClient { network: self.clone(), to, address: node.addr.clone() }
    }
}

/// Makes openraft's calls to one peer.
pub(crate) struct PeerClient {
    network: Network,
    to: ReplicaId,
    address: String,
}

/// Sends a request, and evaluates to `$value` if the response matches `$pattern`. Any other
/// response is an error.
macro_rules! call {
    ($client:expr, $request:expr, $pattern:pat => $value:expr) => {
        match $client.network.call($client.to, &$client.address, $request).await {
            Ok($pattern) => Ok($value),
            Ok(_) => Err(unreachable(unavailable("the reply is to another request"))),
            Err(error) => Err(unreachable(error)),
        }
    };
}

fn unreachable(error: Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl RaftNetworkV2<Types> for PeerClient {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Ok(call!(self, Request::Append(request), Response::Append(response) => response)?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(call!(self, Request::PreVote(request), Response::Vote(response) => response)?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(call!(self, Request::Vote(request), Response::Vote(response) => response)?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = Request::TransferLeader(request);
        Ok(call!(self, request, Response::TransferLeader(response) => response)?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let transfer = Transfer::new(&self.network, self.to, &self.address);
        tokio::select! {
            sent = transfer.send(vote, snapshot) => Ok(sent.map_err(unreachable)?),
            closed = cancelled => Err(closed.into()),
        }
    }
}
