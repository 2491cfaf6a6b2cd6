//! Runs fallible work on another thread or task.

use std::fmt::Display;

use futures::{FutureExt, future::BoxFuture};
use runnel_env::Env;
use runnel_proto::Reason;
use tracing::Instrument;

use crate::error::Result;

/// Runs disk reads or heavy computation off the async threads.
pub fn blocking<T, F>(env: &Env, work: F) -> impl Future<Output = Result<T>> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> Result<T> + Send + 'static,
{
    env.blocking(work).map(|outcome| outcome?)
}

/// Starts `work` on a task of its own, so that it runs to its end even if nobody awaits the result.
pub fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = tokio::spawn(work.in_current_span());
    task.map(|joined| joined.map_err(|cause| error!(Unavailable, "{cause}"))?)
}

/// Holds `permit` until `work` ends.
///
/// The work runs on a task of its own. Otherwise a client that stopped reading its responses would
/// stop the work from being polled, and hold the permit for ever.
pub fn holding<T: Send + 'static>(
    permit: impl Send + 'static,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> BoxFuture<'static, Result<T>> {
    spawned(work.inspect(|_| drop(permit))).boxed()
}

/// Logs the failure of background `work`, which reads as a verb: "purge a Raft log".
///
/// `Unavailable` is routine during an election, so it is logged at the debug level.
pub fn log_failure(work: impl Display, outcome: Result<()>) {
    match outcome {
        Ok(()) => {}
        Err(error) if error.reason == Reason::Unavailable => {
            tracing::debug!(%error, "cannot {work} yet")
        }
        Err(error) => tracing::error!(%error, "cannot {work}"),
    }
}
