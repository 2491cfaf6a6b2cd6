//! The PostgreSQL gateway: runs statements for `psql`, drivers and dashboards.
//!
//! ```text
//! server ──► startup ──► conversation ──► command ─┬─► settings and transactions, which are only the connection's
//!                └─► cancel                        └─► portal ──► `runnel-query` ──► values
//! ```
//!
//! `pgwire` encodes and decodes the messages. Its server is not used, because a request must wait for
//! its memory before it is read.
//!
//! This crate uses `listener` and the query service.

mod cancel;
mod command;
mod conversation;
mod failure;
mod portal;
mod server;
mod services;
mod startup;
mod state;
mod values;
mod wire;

pub use cancel::Cancellations;
pub use server::serve;
pub use services::Services;
