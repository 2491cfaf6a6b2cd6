//! The storage node.
//!
//! ```text
//! protocol ──► write ──────────────┐
//!    │    ──► consume ─────────────┼──► regions (rows, progress, tables) ◄── pipeline, upkeep
//!    │    ──► statement, resources ┴──► catalog (what exists)
//! ```
//!
//! The catalog and each region are Raft groups, and every change is a command to one of them.
//! Something enters the catalog before any region hears of it. So code that needs both takes the
//! region's state first: a catalog read afterwards explains everything in it.

mod catalog;
mod consume;
mod error;
mod figures;
mod node;
mod pipeline;
mod protocol;
mod region;
mod resources;
mod start;
mod statement;
mod upkeep;
mod write;

pub use error::Error;
pub use node::{Node, Settings};
pub use protocol::{Listeners, serve};
pub use runnel_storage::Options as StorageOptions;
