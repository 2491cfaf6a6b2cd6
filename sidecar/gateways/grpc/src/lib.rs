//! The gRPC gateway: the `runnel.v1` services and Arrow Flight for clients, and the peer port.
//!
//! A node serves each call from its services. A forwarder serves writes itself, and passes every
//! other call on to its cluster.
//!
//! A response stream is not polled while its client is not reading. Work that holds a lock or a
//! reservation therefore runs on a task of its own, never inside such a stream.
//!
//! This crate uses `listener`, the services and the forwarder.

mod call;
mod cluster;
mod connectors;
mod consumers;
mod flight;
mod flight_messages;
mod flight_sql;
mod forwarder;
mod guard;
mod messages;
mod otlp;
mod put_replies;
mod resources;
mod server;
mod services;
mod standard;
mod streams;

pub use cluster::{Founder, NodeApi};
pub use forwarder::serve_forwarder;
pub use server::{serve_clients, serve_peers};
pub use services::Services;
