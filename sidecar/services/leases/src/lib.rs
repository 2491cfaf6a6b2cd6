//! What a coordinator remembers of one subscription's deliveries: which rows are leased to which member,
//! and how often each has failed.
//!
//! This crate does no I/O and reads no clock: its caller, `consume`, passes in the time, and has its tests.

mod failures;
mod leases;

pub use failures::{Counts, FIRST_BACKOFF, Failures, MAX_BACKOFF, backoff};
pub use leases::{Lease, Leases, UNNUMBERED_POLL};
