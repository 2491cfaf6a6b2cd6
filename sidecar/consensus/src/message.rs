//! The messages between replicas.

use std::time::Duration;

use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use runnel_storage::{DiskSpace, PayloadKey};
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
    pub space: DiskSpace,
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
    /// Is answered after this long, so that the caller notices at once if the peer's process ends.
    Linger(Duration),
    Snapshot {
        transfer: Uuid,
        step: SnapshotStep,
    },
}

/// A snapshot is sent as one `Begin`, any number of `Page`s, and one `End`. If it is resumed, an
/// `Offer` comes before each page.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum SnapshotStep {
    Begin(Vote),
    /// The keys and hashes of the next page's payloads.
    Offer(Vec<(PayloadKey, u64)>),
    /// With the number of pages before it.
    Page(u64, Page),
    /// With the number of all pages. A `Begin` that arrives twice starts the snapshot afresh, so the
    /// follower must count them.
    End(u64, Vote, AppliedState),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    Append(AppendEntriesResponse<Types>),
    Vote(VoteResponse<Types>),
    TransferLeader(TransferLeaderResponse<Types>),
    Done,
    /// Whether the peer leads its group.
    Leading(bool),
    SnapshotBegun {
        /// The receiver already has the live payloads of all entries before this index.
        first_missing_entry: u64,
        /// Whether an earlier transfer was cut off, and may have left later payloads too.
        is_resumed: bool,
    },
    /// For each payload of an offer, whether the receiver has it.
    SnapshotHas(Vec<bool>),
    /// Sending the step again would not help.
    SnapshotRefused(String),
    SnapshotInstalled(SnapshotResponse<Types>),
}
