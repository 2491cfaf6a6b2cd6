//! Kafka's side of the listener, without I/O. The messages are those of `kafka_protocol`.
//!
//! ```text
//! frame ──request──► message ──Produced──► rows        rows ──Fetched──► a record batch
//! ```
//!
//! Records have a codec of their own here, because that crate's keeps only one of the headers
//! that share a name, and has no limit on what it unpacks.

mod compression;
mod fetched;
pub mod group;
mod produced;
pub mod request;
mod topic;

pub use fetched::Fetched;
pub use produced::{Produced, Producer};
pub use topic::topic_name;

pub const NANOS_PER_MILLI: i64 = 1_000_000;
/// What a record batch has before its records.
const BATCH_HEADER_BYTES: usize = 61;

#[cfg(test)]
fn seeded() -> proptest::prelude::ProptestConfig {
    proptest::prelude::ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    }
}
