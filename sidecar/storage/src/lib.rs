//! The log and state of a node, on fjall. No other crate names fjall.
//!
//! ```text
//! Changes ──► writer thread ──► journal (one sync per group commit)
//!                 │
//!                 ├─► log          each group's Raft entries, without their payloads
//!                 ├─► state        each group's state machine
//!                 └─► generations  payloads, stored once, dropped a keyspace at a time
//! ```

mod changes;
pub mod codec;
mod error;
mod folder;
mod generations;
mod high_water;
mod memtables;
mod payload;
mod records;
mod store;
mod writer;

pub use changes::{Changes, Durability};
pub use error::{Error, Result};
pub use folder::FORMAT_VERSION;
pub use payload::{PayloadKey, RetentionClass};
pub use records::{GroupId, Records, Space};
pub use store::{Options, Store};
