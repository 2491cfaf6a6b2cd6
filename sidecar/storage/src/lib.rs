//! A node's durable storage: the Raft logs, the state machines' records and the rows of all its
//! replicas, in one [fjall] database.
//!
//! ```text
//! Changes ──► writer thread ──► journal (one sync for each group commit)
//!                 │
//!                 ├─► log       each replica's Raft entries, without their payloads
//!                 ├─► state     the records of each replica's state machine
//!                 └─► segments  payloads, stored once and deleted a whole segment at a time
//! ```
//!
//! A *record* is a small key and value. A *payload* is one batch of rows. Each replica keeps both
//! in a [`Namespace`] of its own. Open a [`Folder`], and a [`Store`] on it. Write with [`Changes`],
//! and read with [`Records`] and [`Store::payload`].
//!
//! Reads may wait for the disk, so async code runs them through [`runnel_env::Env::blocking`].
//! Writes only join the writer thread's queue, and may be submitted from anywhere.
//!
//! This crate may use `runnel-model` and `runnel-env`. No other crate uses fjall directly.

mod changes;
pub mod codec;
mod commit_counter;
mod compaction;
mod error;
mod folder;
mod format;
mod keyspaces;
mod memtables;
mod namespace;
mod options;
mod payload;
mod reclaim;
mod records;
mod sample;
mod segments;
mod snapshot;
mod store;
mod writer;

pub use changes::{Changes, Durability};
pub use error::{Error, Result};
pub use folder::Folder;
pub use format::FORMAT_VERSION;
pub use namespace::{Namespace, Side, Space};
pub use options::{Disk, Options};
pub use payload::{PayloadKey, RetentionClass};
pub use reclaim::Liveness;
pub use records::Records;
pub use snapshot::RecordSnapshot;
pub use store::Store;
