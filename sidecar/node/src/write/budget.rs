use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Result, error};

/// The rows that may be on their way to disk at once. Past this, writers wait.
const WRITE_BUDGET_BYTES: usize = 16 << 20;
/// What a write costs beside its rows, so that tiny writes are bounded too.
const WRITE_OVERHEAD_BYTES: usize = 4 << 10;

/// Bounds the memory of the writes that are on their way to disk. Cheap to clone.
#[derive(Clone)]
pub(crate) struct WriteBudget(Arc<Semaphore>);

impl Default for WriteBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(WRITE_BUDGET_BYTES)))
    }
}

impl WriteBudget {
    pub(crate) async fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let share = (bytes + WRITE_OVERHEAD_BYTES).min(WRITE_BUDGET_BYTES) as u32;
        self.0
            .clone()
            .acquire_many_owned(share)
            .await
            .map_err(|cause| error!(Unavailable, "{cause}"))
    }
}
