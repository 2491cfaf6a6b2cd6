//! The write path of a storage node: from a gateway's batch to an append in each region that it touches.
//!
//! ```text
//! batch ──► check rights ──► conform to the stream ──► split by partition, compress ──► proposal queues
//! ```
//!
//! Rows are encoded and compressed once. A batch that already has its stream's types keeps the client's
//! encoding. The node that receives it makes it one LZ4 block, if that saves enough, and those bytes go
//! to the journal, the followers, backups and consumers.
//!
//! Each append carries its writer's sequence number, by which a partition drops repeats. It also names
//! the number that must have come before it, so that a lost batch is not later taken for a repeat.
//!
//! This crate uses `partitions`, `auth`, `write`, `cluster` and the state machines.

mod bad_rows;
mod cursor;
mod destination;
mod generations;
mod produce;
mod region_budgets;
mod schema_change;
mod service;
mod session;
#[cfg(test)]
mod tests;
mod type_check;

pub use service::Ingest;
pub use session::WriteSession;
