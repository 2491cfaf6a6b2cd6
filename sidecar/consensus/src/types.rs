//! openraft's generic types, as this crate instantiates them.

use openraft::{EntryPayload, type_config::alias};

use crate::{
    proposal::{Encoded, Payload},
    replica_id::ReplicaId,
    state_machine::Outcome,
    term::Term,
};

openraft::declare_raft_types!(pub(crate) Types: D = Encoded, R = Outcome, NodeId = ReplicaId, Term = Term);

pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LeaderId = alias::LeaderIdOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
/// The last entry that a state has applied, and the group's membership as of that entry.
pub(crate) type AppliedState = alias::SnapshotMetaOf<Types>;

/// The proposal in an entry, unless it is one of Raft's own entries.
pub(crate) fn proposal(entry: &Entry) -> Option<&Encoded> {
    match &entry.payload {
        EntryPayload::Normal(proposal) => Some(proposal),
        EntryPayload::Blank | EntryPayload::Membership(_) => None,
    }
}

pub(crate) fn payloads_mut(entry: &mut Entry) -> &mut [Payload] {
    match &mut entry.payload {
        EntryPayload::Normal(proposal) => &mut proposal.payloads,
        EntryPayload::Blank | EntryPayload::Membership(_) => &mut [],
    }
}
