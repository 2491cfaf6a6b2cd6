//! What the encoder and the decoder of record batches share.

/// Kafka counts time in milliseconds, and Runnel in nanoseconds.
pub const NANOS_PER_MILLI: i64 = 1_000_000;

/// The size of a record batch's header, which comes before its records.
pub(crate) const BATCH_HEADER_BYTES: usize = 61;
