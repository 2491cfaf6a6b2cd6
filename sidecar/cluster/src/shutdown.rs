//! How a node's tasks end.

use std::sync::Arc;

use runnel_error::{Error, Result};
use tokio::sync::SetOnce;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// A node's background tasks, and the signals by which it stops. Cheap to clone.
#[derive(Clone, Default)]
pub struct Shutdown {
    /// Why the node must exit.
    failure: Arc<SetOnce<Error>>,
    /// Cancelled first, to end the calls of clients.
    pub stopping: CancellationToken,
    /// Cancelled last, to end the background tasks. Clients' calls need those tasks in order to
    /// finish.
    stopped: CancellationToken,
    tasks: TaskTracker,
}

impl Shutdown {
    /// Runs `task` until the node has stopped.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    /// Runs a task whose failure makes the node exit.
    pub(crate) fn spawn_vital(&self, task: impl Future<Output = Result<()>> + Send + 'static) {
        let shutdown = self.clone();
        self.spawn(async move { task.await.unwrap_or_else(|error| shutdown.fail(error)) });
    }

    /// Makes the node exit. Only the first reason is kept.
    pub(crate) fn fail(&self, error: Error) {
        let _ = self.failure.set(error);
    }

    /// Ends when the node must exit, with the reason.
    pub async fn failure(&self) -> Error {
        self.failure.wait().await.clone()
    }

    pub(crate) async fn stop_tasks(&self) {
        self.stopping.cancel();
        self.stopped.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
