use std::{fmt, sync::Arc, time::Duration};

use tokio::{
    runtime::Handle,
    sync::{Semaphore, oneshot},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
use uuid::Uuid;

use crate::{
    memory::{DEFAULT_MEMORY_LIMIT_BYTES, Memory},
    platform::Platform,
    seeded::Seeded,
    system::System,
};

/// A handle to a [`Platform`], and to the memory and cores that all work shares. Cheap to clone.
#[derive(Clone)]
pub struct Env {
    platform: Arc<dyn Platform>,
    memory: Arc<Memory>,
    cores: Arc<Semaphore>,
}

/// Blocking work gave no result: it panicked, or the runtime shut down before it ran.
#[derive(Debug, thiserror::Error)]
#[error("work on another thread ended without a result")]
pub struct Interrupted;

impl Env {
    pub fn new(platform: impl Platform) -> Self {
        let cores = platform.cores();
        Self {
            platform: Arc::new(platform),
            memory: Memory::within(DEFAULT_MEMORY_LIMIT_BYTES).into(),
            cores: Semaphore::new(cores).into(),
        }
    }

    /// Replaces the memory budget with that of a process which may use `limit_bytes` in all.
    pub fn with_memory_limit(self, limit_bytes: u64) -> Self {
        Self { memory: Memory::within(limit_bytes).into(), ..self }
    }

    pub fn cores(&self) -> usize {
        self.platform.cores()
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The real clocks, randomness and threads.
    pub fn system() -> Self {
        Self::new(System)
    }

    /// For tests: ids follow from `seed`, and time from tokio's clock, which a test can pause.
    pub fn seeded(seed: u64) -> Self {
        Self::new(Seeded::new(seed))
    }

    /// The monotonic clock, for deadlines and intervals.
    pub fn now(&self) -> Instant {
        self.platform.now()
    }

    pub fn elapsed(&self, since: Instant) -> Duration {
        self.now().saturating_duration_since(since)
    }

    /// The wall clock, for times that are stored or shown. It may jump, and differs between nodes.
    pub fn unix_nanos(&self) -> i64 {
        self.platform.unix_nanos()
    }

    pub fn random_bytes<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.platform.fill_random(&mut bytes);
        bytes
    }

    /// A random (version 4) UUID.
    pub fn new_uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random_bytes()).into_uuid()
    }

    /// Runs disk reads or heavy computation off the async threads, in the caller's tracing span.
    ///
    /// The work starts at once, and runs to its end even if the future is dropped.
    pub fn blocking<T, F>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, Interrupted>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (sender, result) = oneshot::channel();
        let span = tracing::Span::current();
        self.platform.spawn_blocking(Box::new(move || drop(sender.send(span.in_scope(work)))));
        async { result.await.map_err(|_| Interrupted) }
    }

    /// Like [`Self::blocking`], for work that clients can ask for in any amount. It waits until a
    /// core is free, and gives way to writes and heartbeats.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Interrupted> {
        let core = self.cores.clone().acquire_owned().await;
        let span = tracing::Span::current();
        let work = move || {
            let _core = core;
            span.in_scope(work)
        };
        match self.platform.background() {
            Some(runtime) => runtime.spawn_blocking(work).await.map_err(|_| Interrupted),
            None => self.blocking(work).await,
        }
    }

    /// Runs a future that computes for long between its waits, on threads that give way to writes and
    /// heartbeats. So do the tasks that it spawns. Dropping the result cancels it.
    pub async fn in_background<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Interrupted> {
        let runtime = self.platform.background().unwrap_or_else(Handle::current);
        AbortOnDropHandle::new(runtime.spawn(work.in_current_span())).await.map_err(|_| Interrupted)
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Env")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_seed_fixes_the_ids_and_the_times() {
        let run = async |seed| {
            let env = Env::seeded(seed);
            let started = env.unix_nanos();
            tokio::time::sleep(Duration::from_secs(3)).await;
            assert_eq!(env.unix_nanos() - started, 3_000_000_000);
            (env.new_uuid(), env.new_uuid(), env.unix_nanos())
        };
        let first = run(7).await;
        assert_ne!(first.0, first.1);
        assert_eq!(first, run(7).await);
        assert_ne!(first, run(8).await);
    }

    #[tokio::test]
    async fn blocking_work_leaves_the_thread_and_its_panic_becomes_an_error() {
        let env = Env::system();
        let thread = env.blocking(|| std::thread::current().id()).await.unwrap();
        assert_ne!(thread, std::thread::current().id());
        assert!(env.blocking(|| panic!("on purpose")).await.is_err());
    }
}
