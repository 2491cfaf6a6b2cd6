//! A hash of everything that has happened: each message between nodes, the outcome of each call
//! to a node, and the rows that clients read.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::clock;

static DIGEST: AtomicU64 = AtomicU64::new(0);

/// Adds an event, with its time.
pub(crate) fn record(event: &[u8]) {
    let time = clock::elapsed().as_millis() as u64;
    DIGEST.store(xxh3_64_with_seed(event, DIGEST.load(Relaxed) ^ time), Relaxed);
}

pub(crate) fn digest() -> String {
    format!("history {:016x}", DIGEST.load(Relaxed))
}
