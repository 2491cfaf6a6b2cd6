use std::sync::LazyLock;

use jiff::Timestamp;
use rand::RngCore;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    time::Instant,
};

use crate::platform::Platform;

/// Where threads compete for a core, one in the background gets a third as much as another.
const BACKGROUND_NICENESS: i32 = 5;
/// Planning a query recurses deeply. Only the part of a stack that is used takes memory.
const BACKGROUND_STACK_BYTES: usize = 16 << 20;
/// Threads that read spilled rows, beside one that computes on each core.
const SPILL_THREADS: usize = 2;

/// It is started on first use, so a process that runs no query has none of its threads.
static BACKGROUND: LazyLock<Option<Runtime>> = LazyLock::new(|| {
    let give_way = || {
        // Only Linux gives each thread a priority of its own. This fails if it is lower already.
        if cfg!(target_os = "linux") {
            let _ = rustix::process::setpriority_process(None, BACKGROUND_NICENESS);
        }
    };
    let mut builder = Builder::new_multi_thread();
    builder
        .thread_name("background")
        .thread_stack_size(BACKGROUND_STACK_BYTES)
        // The allocator keeps megabytes for each thread, and spilling sorts would start dozens.
        .max_blocking_threads(System.cores() + SPILL_THREADS)
        .on_thread_start(give_way);
    builder
        .enable_time()
        .build()
        .inspect_err(|error| tracing::error!(%error, "cannot start the background threads"))
        .ok()
});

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

    fn background(&self) -> Option<Handle> {
        BACKGROUND.as_ref().map(|runtime| runtime.handle().clone())
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}
