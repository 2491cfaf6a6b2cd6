//! A Raft group on the node's store. The catalog is one such group, and each region another.
//!
//! ```text
//! Group::propose ──► openraft ──► log store (synced) ──► Machine::apply ──► Group::state
//! ```
//!
//! openraft sees commands as bytes, so it is compiled once, here, whatever the machines are.

mod group;
mod log_store;
mod machine;
mod network;
mod proposal;
mod state_machine;
mod tail;

pub use group::{Error, Group};
pub use machine::{Applying, Machine, Verdict};
pub use proposal::{Payload, Proposal};

openraft::declare_raft_types!(pub(crate) Types: D = proposal::Encoded, R = Verdict);

type Entry = openraft::type_config::alias::EntryOf<Types>;
type LogId = openraft::type_config::alias::LogIdOf<Types>;
type Vote = openraft::type_config::alias::VoteOf<Types>;
type Snapshot = openraft::type_config::alias::SnapshotOf<Types, ()>;
