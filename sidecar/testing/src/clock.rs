//! A clock that moves only when a test moves it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use runnel_env::{Env, Instant, Platform};
use runnel_model::time;

/// The time of the services under test. Cheap to clone.
///
/// Raft must keep the real clock: tokio's paused clock would skip to an election timeout whenever
/// the store's own threads are busy. Timers are real too, so give this clock only to services that
/// sleep for durations, and not until instants.
#[derive(Clone)]
pub struct ManualClock {
    system: Env,
    /// The monotonic time, and the wall time in nanoseconds since 1970.
    now: Arc<Mutex<(Instant, i64)>>,
}

impl ManualClock {
    /// A clock that has stopped at the present.
    pub fn stopped() -> Self {
        let system = Env::system();
        let now = Arc::new(Mutex::new((system.now(), system.unix_nanos())));
        Self { system, now }
    }

    /// An [`Env`] with this clock, and the system's randomness and threads.
    pub fn env(&self) -> Env {
        Env::new(self.clone())
    }

    pub fn advance(&self, duration: Duration) {
        let (instant, unix_nanos) = &mut *self.now.lock();
        *instant += duration;
        *unix_nanos += time::nanos(duration);
    }
}

impl Platform for ManualClock {
    fn now(&self) -> Instant {
        self.now.lock().0
    }

    fn unix_nanos(&self) -> i64 {
        self.now.lock().1
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        bytes.fill_with(|| self.system.random_bytes::<1>()[0]);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        drop(self.system.blocking(work));
    }
}
