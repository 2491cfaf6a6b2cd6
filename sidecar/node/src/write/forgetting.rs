use std::time::{Duration, Instant};

use runnel_model::{limits, time};

const INTERVAL: Duration = Duration::from_hours(1);

/// When to drop the marks of silent writers. Their retries would be refused as too old anyway.
#[derive(Default)]
pub(crate) struct Forgetting {
    last: Option<Instant>,
}

impl Forgetting {
    /// At first and then hourly: the time before which a writer must have last been seen.
    pub(crate) fn take_turn(&mut self) -> Option<i64> {
        self.last.is_none_or(|at| at.elapsed() >= INTERVAL).then(|| {
            self.last = Some(Instant::now());
            time::now() - time::nanos(limits::WRITER_MEMORY)
        })
    }
}
