//! The messages between replicas, and the sending of them.

use std::{collections::HashMap, sync::Arc, time::Instant};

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
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Applied, Condition, Error, Host, Page, SeatId, Snapshot, Types, Vote,
    error::{Result, unavailable},
    snapshot::Contents,
};

/// For a peer that takes messages but does not answer them, as when its disk hangs.
const TIMEOUT_BEATS: u32 = 60;

#[derive(Clone, Serialize, Deserialize)]
pub struct Message(pub(crate) Request);

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub(crate) condition: Condition,
    pub(crate) response: Response,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    TakeOver(TransferLeaderRequest<Types>),
    /// Asks for nothing but the peer's condition.
    Probe,
    Snapshot {
        transfer: Uuid,
        step: SnapshotStep,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum SnapshotStep {
    Begin(Vote),
    Page(Page),
    End(Vote, Applied),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    Append(AppendEntriesResponse<Types>),
    Vote(VoteResponse<Types>),
    TakeOver(TransferLeaderResponse<Types>),
    Done,
    /// The receiver has the live payloads of the entries before this one.
    Begun {
        first_missing_entry: u64,
    },
    Installed(SnapshotResponse<Types>),
}

/// One replica's way to the others, and what it last heard from each.
#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) host: Host,
    heard: Arc<Mutex<HashMap<SeatId, (Instant, Condition)>>>,
}

impl Network {
    pub(crate) fn new(host: Host) -> Self {
        Self { host, heard: Arc::default() }
    }

    /// None if the seat has fallen silent.
    pub(crate) fn condition_of(&self, seat: SeatId) -> Option<Condition> {
        let (at, condition) = *self.heard.lock().get(&seat)?;
        (at.elapsed() < self.host.pace.silence()).then_some(condition)
    }

    pub(crate) async fn call(
        &self,
        to: SeatId,
        address: &str,
        request: Request,
    ) -> Result<Response> {
        let reply = self.host.transport.send(to, address, Message(request));
        let reply = tokio::time::timeout(self.host.pace.beats(TIMEOUT_BEATS), reply).await;
        let Reply { condition, response } = reply.map_err(unavailable)??;
        self.heard.lock().insert(to, (Instant::now(), condition));
        Ok(response)
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, to: SeatId, node: &BasicNode) -> Link {
        Link { network: self.clone(), to, address: node.addr.clone() }
    }
}

pub(crate) struct Link {
    network: Network,
    to: SeatId,
    address: String,
}

/// Sends a request, and takes the response apart with the pattern that it must match.
macro_rules! call {
    ($link:expr, $request:expr, $pattern:pat => $value:expr) => {
        match $link.network.call($link.to, &$link.address, $request).await {
            Ok($pattern) => Ok($value),
            Ok(_) => Err(unreachable(unavailable("the reply is to another request"))),
            Err(error) => Err(unreachable(error)),
        }
    };
}

fn unreachable(error: Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Contents;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Ok(call!(self, Request::Append(request), Response::Append(it) => it)?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(call!(self, Request::PreVote(request), Response::Vote(it) => it)?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(call!(self, Request::Vote(request), Response::Vote(it) => it)?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(call!(self, Request::TakeOver(request), Response::TakeOver(it) => it)?)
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

impl Link {
    async fn send_snapshot(
        &self,
        vote: Vote,
        Snapshot { meta, snapshot }: Snapshot,
    ) -> Result<SnapshotResponse<Types>, Unreachable<Types>> {
        let Contents::Outgoing(mut export) = snapshot else {
            return Err(unreachable(unavailable("the snapshot has no contents")));
        };
        let transfer = Uuid::new_v4();
        let request = |step| Request::Snapshot { transfer, step };
        let begin = request(SnapshotStep::Begin(vote));
        let first =
            call!(self, begin, Response::Begun { first_missing_entry } => first_missing_entry)?;
        export.leave_out_payloads_before(first);
        while let Some(page) = export.next_page().await.map_err(unreachable)? {
            call!(self, request(SnapshotStep::Page(page)), Response::Done => ())?;
        }
        call!(self, request(SnapshotStep::End(vote, meta)), Response::Installed(it) => it)
    }
}
