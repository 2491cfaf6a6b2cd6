//! The HTTP gateway: writes of CSV, JSON and agents' protocols, statements, probes and metrics.
//!
//! A node and a forwarder have the same routes. Errors have the status code of their reason, and are
//! JSON, except where an agent's protocol says otherwise.
//!
//! This crate uses `listener`, `text`, the services and the forwarder.

mod agents;
mod body;
mod guard;
mod problem;
mod server;
mod sql;
mod write;

pub use server::{Services, serve_forwarder, serve_forwarder_metrics, serve_node};
