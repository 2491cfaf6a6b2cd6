//! The storage node.
//!
//! ```text
//! protocol ──► write ──────────────┐
//!    │    ──► consume ─────────────┼──► regions (rows, progress, tables) ◄── pipeline, upkeep
//!    │    ──► statement, resources ┴──► catalog (what exists)
//! ```
//!
//! The catalog and each region are Raft groups, and every change is a command to one of them. Any
//! node takes any request, and `cluster` brings each part of it to the leader concerned.
//!
//! A forwarder has none of these. Its protocols lead to `forward`, which buffers writes for a cluster.
//!
//! A protocol finds out who is calling, and keeps whole services from users. What the caller may do
//! with data is decided by `access`.
//!
//! Something enters the catalog before any region hears of it, but a node's copy of the catalog can
//! lag. So a region's state names the version of the catalog that explains it, and code that needs
//! both takes the state first and then waits for that version.

mod access;
mod backup;
mod catalog;
mod cluster;
mod consume;
mod error;
#[cfg(test)]
mod faults;
mod figures;
mod forward;
mod metrics;
mod node;
mod pipeline;
mod protocol;
mod region;
mod resources;
mod retention;
mod settings;
mod start;
mod statement;
mod upkeep;
mod view;
mod write;

pub use access::{KeyPair, Security, SecurityFiles};
pub use cluster::Gate;
pub use error::Error;
pub use forward::{ForwardSettings, Forwarder};
use node::Node;
pub use protocol::{Broker, ForwarderListeners, Listeners, serve, serve_forwarder};
pub use settings::Settings;
