//! Consumer groups: who is in them, which rows they hold, and what they commit.
//!
//! ```text
//! poll, on any node ──► acquire, on the coordinator ──► candidates, on each region's leader
//!   └──► message, read from any replica
//! ```
//!
//! The catalog's leader is the *coordinator*. For a poll it asks each region's leader which batches
//! are neither committed nor leased, and leases them. A *lease* reserves rows for one member, until
//! it commits them, nacks them or runs out of time. The node that the consumer is connected to then
//! reads the rows, from its own replica if it has one, so that they do not pass through the
//! coordinator.
//!
//! Commits are durable, and so is the list of each group's members. Leases are kept in memory only.
//! A new coordinator waits for the listed members to rejoin, and until then they are *awaited*. It
//! rebuilds the leases from the members' *receipts*, each of which names all the rows of one message. A
//! seek starts a new *epoch*, which makes all earlier receipts stale.
//!
//! Rows are named by their *position*, which counts a partition's rows from 0, and a *run* is a
//! range of positions. A *gap* is rows that retention removed before the group committed them.
//! *Passed* rows are those that the topic's filters leave out; they are committed without being
//! delivered. A field called `reader` holds a subscription's id. The `Commit` type lists runs, and
//! also serves to name rows that are only leased or released.
//!
//! A delivery *fails* if it ends without a commit. Failures are counted for each row, and stored in
//! its region. A row is *set aside* in `_rejected` when a member rejects it, when it has failed as
//! often as its group allows, or when the topic's filter cannot be computed for it.
//!
//! Kafka groups have the same coordinator, but no leases: their members divide the partitions among
//! themselves, and commit offsets.
//!
//! `members` and `round` do no I/O and read no clock: their
//! callers pass in the time.
//!
//! This crate uses `leases`, `partitions`, `auth`, `cluster`, the state machines in `state/`, `language` and
//! the formats.

mod acquire;
mod acquired;
mod activity;
mod candidates;
mod connectors;
mod coordinator;
mod gates;
mod generations;
mod handover;
mod kafka_coordinator;
mod kafka_offsets;
mod member_requests;
mod members;
mod message;
mod poll;
mod receipt;
mod reject;
mod request;
mod round;
mod rpcs;
mod sampling;
mod service;
mod set_aside;
mod state;
mod subscribe;
#[cfg(test)]
mod tests;
mod view;

pub use activity::Activities;
pub use kafka_coordinator::{CoordinateKafka, KafkaGroupRequest, KafkaGroupResponse};
pub use kafka_offsets::CommitOffsets;
pub use member_requests::{JoinGroup, MemberRequest};
pub use request::{MemberId, Poll, PollCall, Rejection};
pub use service::ConsumerGroups;
