//! Consumer groups: who is in them, which rows they hold, and what they commit.
//!
//! ```text
//! poll, on any node ──► acquire, on the coordinator ──► candidates, on each region's leader
//!   └──► message, read from any replica
//! ```
//!
//! The catalog's leader is the *coordinator*. For a poll it asks each region's leader which batches are
//! neither committed nor leased, and leases them. The node that the consumer is connected to then reads
//! the rows, from its own replica if it has one, so that they do not pass through the coordinator.
//!
//! Commits are durable, and so is the list of each group's members. Leases are kept in memory only. A
//! new coordinator waits for the listed members to rejoin, and rebuilds the leases from their
//! *receipts*, each of which names all the rows of one message. A seek starts a new *epoch*, which
//! makes all earlier receipts stale.
//!
//! Kafka groups have the same coordinator, but no leases: their members divide the partitions among
//! themselves, and commit offsets.
//!
//! `members`, `leases`, `round` and `kafka_groups` are state machines that do no I/O, and are given
//! the time.
//!
//! This crate uses `partitions`, `auth`, `cluster`, the state machines, `language` and the formats.

mod acquire;
mod acquired;
mod activity;
mod candidates;
mod coordinator;
mod kafka_coordinator;
mod kafka_groups;
mod kafka_offsets;
mod leases;
mod member_requests;
mod members;
mod message;
mod poll;
mod receipt;
mod request;
mod round;
mod rpcs;
mod sampling;
mod service;
mod state;
mod subscribe;
#[cfg(test)]
mod tests;

pub use activity::Activities;
pub use kafka_coordinator::{CoordinateKafka, KafkaGroupRequest, KafkaGroupResponse};
pub use kafka_offsets::CommitOffsets;
pub use member_requests::{JoinGroup, MemberRequest};
pub use request::{MemberId, Poll, PollCall};
pub use service::ConsumerGroups;
