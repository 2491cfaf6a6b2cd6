//! Schedules the removal of the state of writers that have stopped.

use std::time::Duration;

use runnel_env::{Env, Instant};
use runnel_model::{limits, time};

const INTERVAL: Duration = Duration::from_hours(1);

/// Says when to forget idle writers. A retry from one of them would be refused as too old anyway.
#[derive(Default)]
pub struct ProducerExpiry {
    last: Option<Instant>,
}

impl ProducerExpiry {
    /// Returns the time, in Unix nanoseconds, before which a writer must have last been seen to be
    /// forgotten. It does so at the first call and then once an hour, and otherwise returns `None`.
    pub fn cutoff_if_due(&mut self, env: &Env) -> Option<i64> {
        self.last.is_none_or(|at| env.elapsed(at) >= INTERVAL).then(|| {
            self.last = Some(env.now());
            env.unix_nanos() - time::nanos(limits::PRODUCER_STATE_RETENTION)
        })
    }
}
