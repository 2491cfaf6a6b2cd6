//! Prints logs with the simulated time and the host that wrote them.

use std::{cell::Cell, fmt};

use tracing_subscriber::{
    EnvFilter,
    fmt::{format::Writer, time::FormatTime},
};

use crate::clock;

const DEFAULT_FILTER: &str = "runnel=info,runnel_simulator=debug";

thread_local! {
    /// The host whose turn it is.
    pub(crate) static RUNNING: Cell<Option<usize>> = const { Cell::new(None) };
}

struct TimeAndHost;

impl FormatTime for TimeAndHost {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        let host = RUNNING.get().map(|host| format!("host {host}")).unwrap_or_default();
        write!(line, "{:7.2}s {host:6}", clock::elapsed().as_secs_f64())
    }
}

pub(crate) fn install() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_FILTER.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_timer(TimeAndHost)
        .with_ansi(false)
        .init();
}
