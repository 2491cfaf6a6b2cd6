//! The parts of Kafka's protocol that need no I/O: checking requests, encoding and decoding record
//! batches, and rebalancing consumer groups. The message types come from `kafka_protocol`.
//!
//! ```text
//! frame ──Request──► message ──Produced──► rows        rows ──Fetched──► record batch
//! ```
//!
//! Record batches have their own codec here, because the one in `kafka_protocol` keeps only one of
//! several headers with the same name, and decompresses without a limit.
//!
//! Of Runnel's crates it uses `runnel-model`, and `runnel-text` to write rows as JSON. It reads no
//! clock: the caller passes the time in.

mod batch;
mod compression;
mod fetched;
pub mod group;
mod produced;
pub mod request;
#[cfg(test)]
mod testing;
mod topic;

pub use batch::NANOS_PER_MILLI;
pub use fetched::{Deletions, Fetched};
pub use produced::{Produced, Producer};
pub use topic::topic_name;
