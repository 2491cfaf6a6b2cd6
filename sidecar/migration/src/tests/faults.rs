//! Ways to stop a migration at a chosen point, as a kill would.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use runnel_env::{Env, Instant, Platform};
use runnel_storage::{Disk, Options};

/// Counts events, and lets only the first few succeed.
#[derive(Debug)]
struct FailAfter {
    successes: usize,
    events: AtomicUsize,
}

impl FailAfter {
    fn new(successes: usize) -> Self {
        Self { successes, events: AtomicUsize::new(0) }
    }

    fn succeeds(&self) -> bool {
        self.events.fetch_add(1, Ordering::Relaxed) < self.successes
    }
}

impl Disk for FailAfter {
    fn synced(&self) -> io::Result<()> {
        if self.succeeds() { Ok(()) } else { Err(io::Error::other("the test fails this sync")) }
    }
}

impl Platform for FailAfter {
    fn now(&self) -> Instant {
        Env::system().now()
    }

    fn unix_nanos(&self) -> i64 {
        0
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        bytes.fill(0);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        if self.succeeds() {
            work();
        }
    }
}

/// A store that stops for good after this many syncs.
pub(super) fn stop_after_syncs(syncs: usize) -> Options {
    Options { disk: Some(Arc::new(FailAfter::new(syncs))), ..Options::default() }
}

/// A store that allows this many blocking reads. A migration commits each page before it reads the
/// next, so some count stops it after every page. What a power cut leaves is such a prefix too.
pub(super) fn stop_after_reads(reads: usize) -> Options {
    Options { env: Env::new(FailAfter::new(reads)), ..Options::default() }
}
