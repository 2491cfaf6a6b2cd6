use std::thread;

use tokio::{runtime::Handle, time::Instant};

/// The source of everything in a node that could differ between two runs.
pub trait Platform: Send + Sync + 'static {
    /// The monotonic clock. It must agree with tokio's timers, which are given its instants.
    fn now(&self) -> Instant;

    /// The wall clock, in nanoseconds since 1970. It may jump, and differs between nodes.
    fn unix_nanos(&self) -> i64;

    fn fill_random(&self, bytes: &mut [u8]);

    /// How many threads can run at once.
    fn cores(&self) -> usize {
        thread::available_parallelism().map_or(2, usize::from)
    }

    /// A runtime whose threads give way to all others. Without one, its work runs like any other.
    fn background(&self) -> Option<Handle> {
        None
    }

    /// Runs `work`, which may block its thread, now or later.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);
}
