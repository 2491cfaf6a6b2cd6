use jiff::Timestamp;
use rand::RngCore;
use tokio::time::Instant;

use crate::platform::Platform;

/// The operating system's clocks and randomness, and tokio's blocking pool.
pub(crate) struct System;

impl Platform for System {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn unix_nanos(&self) -> i64 {
        Timestamp::now().as_nanosecond().try_into().unwrap_or(i64::MAX)
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        // Salts come from here too, and this generator is cryptographically secure.
        rand::rng().fill_bytes(bytes);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}
