//! The HTTP gateway: writes of CSV and JSON, statements, probes and metrics.
//!
//! A node and a forwarder have the same routes. Errors are JSON, with the status code of their
//! reason.
//!
//! This crate uses `listener`, `text`, the services and the forwarder.

mod body;
mod guard;
mod problem;
mod server;
mod sql;
mod write;

pub use server::{Services, serve_forwarder, serve_forwarder_metrics, serve_node};
