//! A partition's rows over their lifetime, on the leader of its region: where each reader starts,
//! reading by position or offset, and retention. The other services build on this one.
//!
//! ```text
//! start ──► a marker in the region's log fixes where a reader begins
//! read, offsets ──► RPCs that find batches for queries and Kafka fetches
//! select ──► decodes the rows and the columns that a query asks for
//! type_change ──► checks that the stored values fit a column's new type
//! raise ──► seals a stream's partitions, so that it can have more
//! retention ──► expires rows, and trims them once no reader holds them
//! ```
//!
//! A *reader* is a subscription or a pipeline definition, and its *assignment* is one partition that it
//! reads. A *position* counts a partition's stored rows. An *offset* is the number that users see.
//!
//! This crate uses `cluster`, the state machines and `language`.

mod checked_positions;
mod offsets;
mod raise;
mod read;
mod retention;
mod rpcs;
mod select;
mod service;
mod start;
#[cfg(test)]
mod tests;
mod type_change;

pub use offsets::{LocateBatches, LocateTime, OffsetToLocate, WaitForAppend};
pub use read::{ReadArrivals, ReadBatches, ReadLogs, ReadTable};
pub use retention::quotas::kept_from;
pub use select::{IpcBatch, SelectRows, SelectTableRows, Selection};
pub use service::Partitions;
