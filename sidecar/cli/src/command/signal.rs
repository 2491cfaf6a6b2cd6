use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Installs handlers for SIGINT and SIGTERM, and returns a future that completes when either comes.
pub(super) fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
