//! The messages between replicas.

use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    snapshot::Page,
    types::{AppliedState, Types, Vote},
};

/// A request from one replica to another. The transport needs only to serialize it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Message(pub(crate) Request);

/// The answer to a [`Message`].
#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub(crate) health: PeerHealth,
    pub(crate) response: Response,
}

/// The state of a node, which it reports with every reply.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct PeerHealth {
    /// The node's disk is too full to accept new rows.
    pub is_full: bool,
    /// The node is about to stop or has found damage, so no leadership should be transferred to it.
    pub cannot_lead: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// Asks only for the peer's health.
    Probe,
    Snapshot {
        transfer: Uuid,
        step: SnapshotStep,
    },
}

/// A snapshot is sent as one `Begin`, any number of `Page`s, and one `End`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum SnapshotStep {
    Begin(Vote),
    Page(Page),
    End(Vote, AppliedState),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    Append(AppendEntriesResponse<Types>),
    Vote(VoteResponse<Types>),
    TransferLeader(TransferLeaderResponse<Types>),
    Done,
    SnapshotBegun {
        /// The receiver already has the live payloads of all entries before this index.
        first_missing_entry: u64,
    },
    SnapshotInstalled(SnapshotResponse<Types>),
}
