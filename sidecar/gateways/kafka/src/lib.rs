//! The Kafka gateway. Every node is a broker that serves any partition and any group.
//!
//! A connection's responses go out in the order of its requests, and only produce requests are
//! pipelined. A failure that the protocol has no error code for closes the connection, and the
//! client opens another.
//!
//! It is an adapter over the same log as every other protocol. A group's offsets are stored in the
//! partitions' regions, and its members are kept only in the coordinator's memory.
//!
//! This crate uses `listener`, `kafka` for the wire format, and the services.

mod admin;
mod brokers;
mod call;
mod codes;
mod commits;
mod configs;
mod fetch;
mod frames;
mod groups;
mod login;
mod metadata;
mod offsets;
mod produce;
mod session;
mod topics;
mod typed;

pub use brokers::{Broker, Brokers, ExternalBrokers};
pub use call::Services;
pub use session::serve;
