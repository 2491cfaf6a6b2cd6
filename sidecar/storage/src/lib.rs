//! The log and state of a node, on fjall. No other crate names fjall.
//!
//! ```text
//! Changes ──► writer thread ──► journal (one sync per group commit)
//!                 │
//!                 ├─► log          each replica's Raft entries, without their payloads
//!                 ├─► state        each replica's state machine
//!                 └─► generations  payloads, stored once, dropped a keyspace at a time
//! ```

mod changes;
pub mod codec;
mod error;
mod folder;
mod frozen;
mod generations;
mod high_water;
mod memtables;
mod payload;
mod reclaim;
mod records;
mod sample;
mod shelf;
mod store;
mod writer;

pub use changes::{Changes, Durability};
pub use error::{Error, Result};
pub use folder::{FORMAT_VERSION, Folder};
pub use frozen::Frozen;
pub use payload::{PayloadKey, RetentionClass};
pub use reclaim::Fate;
pub use records::Records;
pub use shelf::{Shelf, Side, Space};
pub use store::{Disk, Options, Store};
