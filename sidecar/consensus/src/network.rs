//! The sending side of the messages between replicas: openraft's network, over the transport.

use std::{collections::HashMap, sync::Arc};

use openraft::{
    BasicNode, RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};
use parking_lot::Mutex;
use runnel_env::Instant;

use crate::{
    error::{Error, Result, unavailable},
    host::Host,
    message::{Message, PeerHealth, Reply, Request, Response, SnapshotStep},
    replica_id::ReplicaId,
    snapshot::{Snapshot, SnapshotData},
    types::{Types, Vote},
};

/// How long a call waits for a peer that accepts messages but does not answer, as when its disk
/// hangs.
const CALL_TIMEOUT_HEARTBEATS: u32 = 60;

/// Calls the other replicas of a group, and remembers the last reply of each.
#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) host: Host,
    from: ReplicaId,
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
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot) => Ok(sent?),
            closed = cancelled => Err(closed.into()),
        }
    }
}

impl PeerClient {
    #[tracing::instrument(skip_all, fields(replica = %self.network.from, to = %self.to))]
    async fn send_snapshot(
        &self,
        vote: Vote,
        Snapshot { meta, snapshot }: Snapshot,
    ) -> Result<SnapshotResponse<Types>, Unreachable<Types>> {
        let SnapshotData::Outgoing(mut export) = snapshot else {
            return Err(unreachable(unavailable("the snapshot has no contents")));
        };
        let transfer = self.network.host.env().new_uuid();
        let request = |step| Request::Snapshot { transfer, step };
        let begin = request(SnapshotStep::Begin(vote));
        let first_missing_entry =
            call!(self, begin, Response::SnapshotBegun { first_missing_entry: index } => index)?;
        export.skip_payloads_before(first_missing_entry);
        while let Some(page) = export.next_page().await.map_err(unreachable)? {
            call!(self, request(SnapshotStep::Page(page)), Response::Done => ())?;
        }
        let end = request(SnapshotStep::End(vote, meta));
        call!(self, end, Response::SnapshotInstalled(response) => response)
    }
}
