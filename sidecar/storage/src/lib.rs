//! A node's durable storage: the Raft logs, the state machines' records and the rows of all its
//! replicas, in one [fjall] database.
//!
//! ```text
//! Changes ──► writer thread ──► journal ──► syncer thread (one sync for all waiting group commits)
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
//! What keeps the bytes is an [`Engine`], which the simulator replaces with a model.
//!
//! This crate may use `runnel-model` and `runnel-env`. No other crate uses fjall directly.

mod changes;
pub mod codec;
mod damage;
mod database;
mod engine;
mod error;
mod folder;
mod format;
mod namespace;
mod options;
mod payload;
mod records;
mod snapshot;
mod space;
mod store;

pub use changes::{Changes, Durability};
pub use damage::{BadPayload, BadPayloads};
pub use engine::{Callback, Engine, KeyBounds, Liveness, OpenEngine, RecordIter, ScrubPosition};
pub use error::{Error, Result};
pub use folder::Folder;
pub use format::FORMAT_VERSION;
pub use namespace::{Namespace, Side, Space};
pub use options::{Disk, Options};
pub use payload::{PayloadKey, RetentionClass};
pub use records::Records;
pub use snapshot::{PayloadFilter, RecordSnapshot};
pub use space::{DiskSpace, Fullness};
pub use store::Store;
