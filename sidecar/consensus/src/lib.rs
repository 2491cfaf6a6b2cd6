//! Raft groups on the node's store. The catalog is one such group, and each region another.
//!
//! ```text
//! Leadership::submit ──► openraft ──► log store (synced) ──► Machine::apply ──► Replica::state
//!                           └──► Transport ──► Member::receive, on the other nodes
//! ```
//!
//! openraft sees commands as bytes, so it is compiled once, here, whatever the machines are.

mod error;
mod host;
mod leadership;
mod log_store;
mod machine;
mod member;
mod network;
mod proposal;
mod pulse;
mod purge;
mod receive;
mod replica;
mod snapshot;
mod state_machine;
#[cfg(test)]
mod suite;
mod tail;

pub use error::Error;
pub use host::{Condition, Host, Pace, SeatId, Transport};
pub use leadership::{Leadership, Seating};
pub use machine::{Applying, Machine, Verdict};
pub use member::Member;
pub use network::{Message, Reply};
pub use proposal::{Encoded, Payload, Proposal};
pub use replica::Replica;
pub use snapshot::{Export, Import, Page};

use openraft::type_config::alias;

openraft::declare_raft_types!(pub(crate) Types: D = Encoded, R = Verdict, NodeId = SeatId);

type Raft = openraft::Raft<Types, state_machine::StateMachine>;
type Entry = alias::EntryOf<Types>;
type LeaderId = alias::LeaderIdOf<Types>;
type LogId = alias::LogIdOf<Types>;
type Vote = alias::VoteOf<Types>;
type Snapshot = alias::SnapshotOf<Types, snapshot::Contents>;
/// How far a state has come, and who the members were at that point.
type Applied = alias::SnapshotMetaOf<Types>;
