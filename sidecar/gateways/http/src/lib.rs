//! The HTTP gateway: writes of CSV, JSON and agents' protocols, statements, probes, metrics and the console.
//!
//! A node and a forwarder have the same routes, apart from the console. Errors have the status code of their reason, and are
//! JSON, except where an agent's protocol says otherwise.
//!
//! This crate uses `listener`, `text`, the services and the forwarder.

mod agents;
mod body;
mod console;
mod guard;
mod problem;
mod server;
mod sql;
mod write;

pub use server::{Services, serve_forwarder, serve_forwarder_metrics, serve_node};
