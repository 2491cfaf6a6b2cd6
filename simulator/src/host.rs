//! One machine, and the process on it. Each process has a tokio runtime of its own, whose clock is
//! paused. Ending the process drops the runtime, and with it every task, wherever it stood.

use std::time::Duration;

use runnel_error::Result;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    task::JoinHandle,
    time::{self, Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    clock::{TICK, WallClock},
    disk::Volume,
    trace,
};

pub(crate) struct Host {
    index: usize,
    pub(crate) volume: Volume,
    pub(crate) wall_clock: WallClock,
    /// How much longer a tick lasts by its monotonic clock, in milliseconds.
    pub(crate) drift_millis: i8,
    pub(crate) is_paused: bool,
    process: Option<Process>,
}

struct Process {
    runtime: Runtime,
    main: JoinHandle<Result<()>>,
    /// Stands for SIGTERM.
    stop: CancellationToken,
    /// The time for which it has been paused.
    missed: Duration,
}

impl Host {
    pub(crate) fn new(index: usize, volume: Volume) -> Self {
        Self {
            index,
            volume,
            wall_clock: WallClock::default(),
            drift_millis: 0,
            is_paused: false,
            process: None,
        }
    }

    /// Starts a process, which is to end once `stop` is cancelled.
    pub(crate) fn start(
        &mut self,
        stop: CancellationToken,
        main: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        let runtime =
            Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let main = runtime.spawn(main);
        self.process = Some(Process { runtime, main, stop, missed: Duration::ZERO });
    }

    pub(crate) fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub(crate) fn runtime(&self) -> &Handle {
        self.process.as_ref().expect("the host is running").runtime.handle()
    }

    /// Lets the process run for one tick. Returns its outcome if it has come to its end.
    pub(crate) fn tick(&mut self) -> Option<Result<()>> {
        let Process { runtime, main, missed, .. } = self.process.as_mut()?;
        if self.is_paused {
            *missed += TICK;
            return None;
        }
        let length = Duration::from_millis(
            (TICK.as_millis() as u64).saturating_add_signed(self.drift_millis.into()),
        );
        trace::RUNNING.set(Some(self.index));
        let outcome = runtime.block_on(async {
            if !missed.is_zero() {
                time::advance(std::mem::take(missed)).await;
            }
            tokio::select! {
                biased;
                outcome = main => Some(outcome.expect("a panic ends the simulation")),
                () = sleep_until(Instant::now() + length) => None,
            }
        });
        trace::RUNNING.set(None);
        outcome
    }

    /// Asks the process to stop.
    pub(crate) fn terminate(&self) {
        self.process.iter().for_each(|process| process.stop.cancel());
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.stop.is_cancelled())
    }

    /// Ends the process. Unless it `is_clean`, the writes that were not synced may be lost.
    pub(crate) fn end(&mut self, is_clean: bool) {
        if !is_clean {
            self.volume.break_syncs();
        }
        self.process = None;
        self.is_paused = false;
        self.volume.lose_unsynced();
    }
}
