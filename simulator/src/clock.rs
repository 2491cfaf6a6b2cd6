//! The simulation's true time, and each host's view of it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rand::{Rng, RngCore, SeedableRng, rngs::SmallRng};
use runnel_env::{Env, Platform};
use tokio::time::{Instant, sleep};

/// How long each host runs before the next has its turn.
pub(crate) const TICK: Duration = Duration::from_millis(10);
/// 2026-01-01 00:00 UTC.
const START_UNIX_NANOS: i64 = 1_767_225_600_000_000_000;

static TICKS: AtomicU64 = AtomicU64::new(0);

/// The true time since the start.
pub(crate) fn elapsed() -> Duration {
    TICK * TICKS.load(Relaxed) as u32
}

pub(crate) fn advance() {
    TICKS.fetch_add(1, Relaxed);
}

/// How far a host's wall clock is from the true time. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct WallClock(Arc<AtomicI64>);

impl WallClock {
    pub(crate) fn set_error_millis(&self, millis: i64) {
        self.0.store(millis * 1_000_000, Relaxed);
    }

    /// The environment of a process on the host.
    pub(crate) fn env(&self, seed: u64) -> Env {
        Env::new(Simulated {
            wall_clock: self.clone(),
            random: Mutex::new(SmallRng::seed_from_u64(seed)),
        })
    }
}

struct Simulated {
    wall_clock: WallClock,
    random: Mutex<SmallRng>,
}

impl Platform for Simulated {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn unix_nanos(&self) -> i64 {
        // Like a real clock, it never shows the same time twice.
        START_UNIX_NANOS + elapsed().as_nanos() as i64 + self.wall_clock.0.fetch_add(1, Relaxed)
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.random.lock().fill_bytes(bytes);
    }

    fn cores(&self) -> usize {
        2
    }

    /// The work runs in one piece, but now and then it starts late, as on a busy machine.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        let mut random = self.random.lock();
        let delay =
            random.random_ratio(1, 16).then(|| Duration::from_millis(random.random_range(1..30)));
        tokio::spawn(async move {
            if let Some(delay) = delay {
                sleep(delay).await;
            }
            work();
        });
    }
}
