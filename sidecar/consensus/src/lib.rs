//! Raft groups on the node's store, built on [openraft]. The catalog is one such group, and each
//! region is another. A single node runs the same code, with groups of one member.
//!
//! ```text
//! Leadership::submit ──► openraft ──► log (synced) ──► StateMachine::apply ──► Replica::state
//!                           └──► Transport ──► Member::receive, on the other nodes
//! ```
//!
//! To run a group, implement [`StateMachine`], create its first replica with [`Import::bootstrap`],
//! and call [`Replica::open`] on each node. Commands are proposed through a [`Leadership`].
//!
//! openraft sees commands only as bytes, so its generic code is compiled once, here, however many
//! state machines there are. No async thread reads the disk: such reads go to the blocking threads
//! of the store's `Env`.
//!
//! This crate may use `runnel-storage`, `runnel-model` and `runnel-env`.

mod active_side;
mod applier;
mod erased;
mod error;
mod failover;
mod history;
mod host;
mod invariants;
mod keys;
mod leadership;
mod log_reader;
mod log_store;
mod member;
mod message;
mod migration;
mod network;
mod peer_client;
mod proposal;
mod purge;
mod receive;
mod receive_snapshot;
mod replica;
mod replica_id;
mod retention;
mod send_snapshot;
mod snapshot;
mod state_machine;
#[cfg(test)]
mod storage_tests;
mod tail;
mod takeover;
mod term;
mod ticker;
mod timing;
mod types;

pub use error::Error;
pub use history::History;
pub use host::{Host, Transport};
pub use leadership::{Leadership, TargetMembership};
pub use member::Member;
pub use message::{Message, PeerHealth, Reply};
pub use migration::{rewrite_commands, state_space};
pub use proposal::{Encoded, Payload, Proposal};
pub use replica::Replica;
pub use replica_id::ReplicaId;
pub use snapshot::{Export, Import, Page};
pub use state_machine::{ApplyContext, Outcome, StateMachine};
pub use takeover::Standing;
pub use timing::Timing;
