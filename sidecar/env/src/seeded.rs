use parking_lot::Mutex;
use rand::{RngCore, SeedableRng, rngs::StdRng};
use tokio::time::Instant;

use crate::platform::Platform;

/// Where the wall clock starts: 2026-01-01 00:00 UTC.
const START_UNIX_NANOS: i64 = 1_767_225_600_000_000_000;

/// A platform for tests. Both clocks follow tokio's, and blocking work runs on the caller's thread.
pub(crate) struct Seeded {
    started: Instant,
    random: Mutex<StdRng>,
}

impl Seeded {
    pub(crate) fn new(seed: u64) -> Self {
        Self { started: Instant::now(), random: Mutex::new(StdRng::seed_from_u64(seed)) }
    }
}

impl Platform for Seeded {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn unix_nanos(&self) -> i64 {
        START_UNIX_NANOS.saturating_add_unsigned(self.started.elapsed().as_nanos() as u64)
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.random.lock().fill_bytes(bytes);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}
